"""Every command on a full disk, a closed stream and a narrow locale."""

import os
import subprocess
import sys

import pytest

from tests.support.rig import DONE, STOP, chunk
from tests.support.streams import ROOT

RECORDING = "examples/recordings/tool-call.sse"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full and a POSIX shell.")


def shell(line, given=b"", **variables):
    command = ["sh", "-c", line.replace("streamfsm", f"{sys.executable} -m streamfsm")]
    done = subprocess.run(command, input=given, capture_output=True, cwd=ROOT, env=os.environ | variables)
    return done.returncode, done.stdout, done.stderr.decode().splitlines()


@pytest.mark.parametrize(
    "command",
    [
        f"translate {RECORDING} >/dev/full",
        f"translate {RECORDING} >&-",
        f"trace {RECORDING} >/dev/full",
        f"check {RECORDING} >&-",
        f"diff {RECORDING} examples/recordings/cut.sse >/dev/full",
        "convert >/dev/full",
        "--help >/dev/full",
    ],
)
def test_output_that_cannot_be_written_is_one_line_and_exit_6(command):
    code, _, [line] = shell(f"streamfsm {command}", b'{"model": "m", "input": "Hi"}')
    assert code == 6 and line in ("Error: No space left on device", "Error: Standard output is closed")


def test_a_short_write_is_no_success(tmp_path):
    body = b'{"model": "m", "input": "%b"}' % (b"x" * 999)
    assert shell(f"ulimit -f 1; streamfsm convert >{tmp_path}/out", body, PYTHONUNBUFFERED="1")[0] == 6


def test_a_full_standard_error_and_a_closed_input():
    assert shell(f"streamfsm translate {RECORDING} 2>/dev/full")[0] == 6
    assert shell("streamfsm translate <&-")[::2] == (5, ["Error: Standard input is closed. Name a file."])


def test_any_text_is_printed_in_any_encoding():
    code, output, _ = shell("streamfsm trace", chunk(content="😀") + STOP + DONE, PYTHONIOENCODING="latin-1")
    assert code == 0 and rb"\U0001f600" in output
