"""`streamfsm bench`, on a clock that counts work, so that no test is timed."""

import json

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from streamfsm.testing import bench
from tests.support.streams import ROOT

RECORDING = ROOT / "examples/recordings/tool-call.sse"


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*arguments, factors=(), usual=1):
        """A translation takes `factors` in turn, and then `usual`, times as long as twice the JSON pass."""
        left = iter(factors)

        def least_time(work, *_):
            work()
            return 2 * next(left, usual) if work.__name__ == "translate" else 1

        monkeypatch.setattr(bench, "least_time", least_time)
        return CliRunner().invoke(
            main, ["bench", *map(str, arguments), "--baseline", str(tmp_path / "b.json")]
        )

    return run


def test_a_lasting_slowdown_fails_and_a_passing_one_does_not(run):
    assert run(RECORDING).exit_code == 5
    assert run(RECORDING, "--update").exit_code == 0
    assert run(RECORDING, usual=1.2).exit_code == 0
    assert run(RECORDING, factors=[3] * 20).exit_code == 0
    slow = run(RECORDING, "--json", usual=1.5)
    report = json.loads(slow.output)
    assert (slow.exit_code, [each["ratio"] for each in report["recordings"].values()]) == (1, [3])
    assert "+50%" in run(RECORDING, usual=1.5).output


def test_a_baseline_is_only_for_the_same_bytes_and_client(run, tmp_path):
    folder = run(RECORDING.parent, "--update")
    assert folder.exit_code == 0 and "llama-overflow.sse is left out" in folder.stderr
    (copy := tmp_path / "moved.sse").write_bytes(RECORDING.read_bytes())
    assert (run(copy).exit_code, run(copy, "--client", "gemini").exit_code) == (0, 5)
    copy.write_bytes(RECORDING.read_bytes().replace(b"cache", b"home"))
    assert "new or changed" in run(copy).stderr
