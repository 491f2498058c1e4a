"""Uses an installed streamfsm that has only its required dependencies: installed.py CLONE KIND"""

import subprocess
import sys
from itertools import product
from pathlib import Path

import streamfsm
from streamfsm import Translator, check_stream, convert_request
from streamfsm.dialects import DIALECTS
from streamfsm.version import STREAM_MODULES_COMPILED

source = Path(sys.argv[1])
installed = Path(streamfsm.__file__).parent
assert installed.is_relative_to(sys.prefix), f"imported from {installed}"
assert STREAM_MODULES_COMPILED is (sys.argv[2] == "compiled"), "the stream modules are of the other kind"

tracked = subprocess.check_output(["git", "ls-files"], cwd=source / "streamfsm", text=True).splitlines()
missing = [
    name for name in tracked if not name.endswith((".pyx", ".pxi")) and not (installed / name).exists()
]
assert not missing, f"not installed: {missing}"

recordings = source / "examples" / "recordings"
for client, (name, finished) in product(DIALECTS, [("tool-call.sse", True), ("cut.sse", False)]):
    translator = Translator("chat", client)
    frames = translator.feed((recordings / name).read_bytes()) + translator.close()
    assert (translator.outcome.status == "completed") == finished
    assert translator.fast_path_hits
    assert check_stream(frames, client) == []

request = convert_request({"model": "m", "input": "Hello"}, profile="deepseek")
assert request.body["messages"] == [{"role": "user", "content": "Hello"}]

command = Path(sys.executable).with_name("streamfsm")
assert b"event: response.completed" in subprocess.check_output(
    [command, "translate", recordings / "tool-call.sse"]
)
assert b"serve" in subprocess.check_output([command, "--help"])
