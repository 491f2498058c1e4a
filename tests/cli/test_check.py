import json

from click.testing import CliRunner

from streamfsm.cli import main
from tests.check.streams import MISSING, build, keep, put


def check(data, *arguments):
    result = CliRunner().invoke(main, ["check", *arguments], input=data)
    return result.exit_code, result.output.splitlines()


def test_a_legal_stream_exits_0():
    assert check(build("responses")) == (0, ["A legal responses stream."])
    assert check(build("gemini"), "--client", "gemini") == (0, ["A legal gemini stream."])


def test_a_fault_has_its_event_and_its_effect():
    assert check(build("responses", put(12, "response.status", "incomplete"))) == (
        1,
        [
            "event 12: masked-ending: `response.completed` has the status 'incomplete'",
            "  Codex takes `response.completed` as success whatever it holds, and exits 0.",
            "1 fault.",
        ],
    )


def test_a_repeated_fault_is_folded_unless_all_are_asked_for():
    data = build("responses", *(put(number, "sequence_number", MISSING) for number in range(1, 13)))
    _, folded = check(data)
    assert (folded[3], folded[-1], len(folded)) == ("  and 9 more", "12 faults.", 6)
    assert len(check(data, "--all")[1]) == 14


def test_the_source_is_compared(tmp_path):
    source = tmp_path / "upstream.sse"
    source.write_bytes(build("chat", keep(1)))
    code, lines = check(build("responses"), "--source", str(source))
    assert (code, lines[0]) == (
        1,
        "event 12: masked-ending: it reports success, but its source did not finish",
    )


def test_what_is_no_stream_is_unreadable_but_an_empty_one_is_a_fault():
    assert [check(data)[0] for data in (b"<html>Bad gateway</html>", b'{"choices":[]}\n' * 2)] == [5, 5]
    code, lines = check(b"")
    assert (code, lines[0]) == (1, "event 0: no-ending: no SSE event found")


def test_another_dialect_points_to_the_option():
    code, lines = check(build("chat"))
    assert code == 1 and "a chat stream" in lines[0] and "--client" in lines[2]


def test_a_missing_file_exits_5(tmp_path):
    assert check(b"", str(tmp_path / "absent.sse"))[0] == 5
    assert check(b"", "--source", str(tmp_path / "absent.sse"))[0] == 5


def test_utf_16_is_named_and_not_blamed_on_the_proxy(tmp_path):
    saved = tmp_path / "saved.sse"
    saved.write_text(build("responses").decode(), encoding="utf-16")
    for arguments in ([str(saved)], ["--source", str(saved)]):
        code, [line] = check(build("responses"), *arguments)
        assert code == 5 and "saved.sse can't be checked: it is UTF-16" in line


def test_the_faults_come_as_json():
    code, lines = check(build("responses", keep(1)), "--json")
    report = json.loads("".join(lines))
    assert (code, report["ok"], [fault["rule"] for fault in report["faults"]]) == (1, False, ["no-ending"])
