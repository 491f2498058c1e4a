"""`streamfsm log`, on what a session wrote and on lines made from receipts."""

import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from click.testing import CliRunner

from streamfsm.cli import main
from streamfsm.core.notes import Note
from streamfsm.machine.outcome import Usage
from streamfsm.server import Receipt
from streamfsm.server.access_log import line
from streamfsm.server.log_reader import MOST_GROUPS, read_totals
from tests.search.scene import play, searching
from tests.support.stage import Refuse, Said, staged

COMMAND = [sys.executable, "-P", "-m", "streamfsm"]
CLIENT = """
import json, os, urllib.request
image = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo="}
tools = [{"type": "function", "name": "bash", "parameters": {"type": "object"}}]
for model, parts in ("strong", []), ("strong", []), ("cheap", []), ("cheap", [image]):
    turn = {"role": "user", "content": [{"type": "input_text", "text": "SECRET-PROMPT"}, *parts]}
    body = json.dumps({"model": model, "input": [turn], "tools": tools, "stream": True}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/responses"
    urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""


def log(*arguments, **options):
    return CliRunner(env={"COLUMNS": "80"}).invoke(
        main, ["log", *map(str, arguments)], catch_exceptions=False, **options
    )


def logged(request_id="abcdef12", day=1, **fields):
    usual = {"outcome": "completed", "status": 200, "model": "m", "usage": Usage(100, 10, 50), "attempts": 1}
    receipt = Receipt(request_id, "/v1/messages", "anthropic", **usual | fields)
    return f"2026-12-0{day}T10:00:00+0000 {line(receipt)}\n"


def test_a_session_with_a_fallback_a_healed_cut_and_a_dropped_image(tmp_path):
    def down(body):
        raise Refuse("Overloaded. {'input': 'SECRET-PROMPT'}", 503)

    call = [("bash", {"command": "SECRET-PROMPT"})]
    answers = iter([Said("A."), Said("B."), Said("", call, cut=True), Said("", call), Said("C.")])
    variables = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
    options = {"env": variables | {"HOME": str(tmp_path), "COLUMNS": "80"}, "cwd": tmp_path, "text": True}
    with staged(down) as cloud, staged(lambda body: next(answers)) as local:
        (tmp_path / "c.toml").write_text(
            f'[providers.cloud]\nurl = "{cloud.url}"\n'
            f'[providers.local]\nurl = "{local.url}"\nimages = false\n'
            '[models.strong]\nuse = ["cloud/big", "local/small"]\n'
            '[models.cheap]\nuse = "local/small"\nprice = { input = 10, output = 50 }\n'
        )
        words = [*COMMAND, "run", "--config", "c.toml", "--", sys.executable, "-c", CLIENT]
        last = subprocess.run(words, stderr=subprocess.PIPE, check=True, **options).stderr
    assert "2 recovered, fell back to local/small in 2 requests, image dropped in 1 request; log: " in last
    rows = subprocess.check_output([*COMMAND, "log"], **options).splitlines()
    assert max(map(len, rows)) <= 80
    assert [row.split()[2:7] for row in rows[2::2]] == [
        ["strong", "local/small", "ok", "-", "2"],
        ["strong", "local/small", "ok", "-", "1"],  # The first target was in cooldown.
        ["cheap", "local/small", "ok", "1/2", "2"],
        ["cheap", "local/small", "ok", "-", "1"],
    ]
    remarks = [row.strip() for row in rows[3::2]]
    assert remarks[0].startswith("fell back from cloud/big; attempt 1: ")
    assert remarks[1:] == ["fell back from cloud/big", "cut healed; withheld bash", "image dropped"]
    (file,) = tmp_path.rglob("*.log")
    assert "SECRET" not in file.read_text()
    detail = log(file, "--id", rows[2].split()[1]).output
    assert "provider=cloud model=big status=503" in detail and "Overloaded." in detail


@pytest.mark.parametrize(
    "message",
    [
        'messages[1]: invalid type: string "my SECRET plan", expected a sequence',
        "'my SECRET plan' is not of type 'array'",
        "Invalid 'messages[0].content': got 'don't tell SECRET'",
        'Bad request: {"messages":[{"role":"user","content":"my SECRET plan"}]}',
        r'{"error": {"message": "could not read \"my SECRET plan\""}}',
        "Flagged: “我的SECRET计划”",
        "unknown variant `my SECRET plan`",
        "[type=list_type, input_value='SECRET', input_type=str]",
    ],
)
def test_an_error_is_logged_without_the_prompt_that_it_quotes(message):
    assert "SECRET" not in logged(message=message)


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported parameter: 'max_tokens' isn't supported. Use 'max_completion_tokens' instead.",
        "The model `org/big-1.5:free` does not exist, or your users' keys can't reach it.",
        '{"error":{"message":"Rate limit reached.","type":"requests","param":""}}',
    ],
)
def test_an_error_that_quotes_only_names_is_logged_whole(message):
    assert json.loads(log("-", "--json", input=logged(message=message)).output)["message"] == message


def test_every_field_reads_back_and_stays_text():
    odd = 'a "b" c=d \\ \x1b[2J\né'
    names = dict.fromkeys(("tenant", "provider", "model", "reason", "fallback_from", "message"), odd)
    text = logged(
        **names,
        asked_model="asked",
        attempts=2,
        cost=0.5,
        first_token=0.25,
        usage_is_partial=True,
        recording="r",
        calls=[("read", True), ("read", True), ("bash", False)],
        notes=[Note("$", "retried", "")],
    )
    row = json.loads(log("-", "--json", input=text).output)
    assert {name: row[name] for name in names} == names and row["asked_model"] == "asked"
    assert (row["released"], row["withheld"], row["cost"]) == ({"read": 2}, {"bash": 1}, 0.5)
    for view in [], ["--id", "abc"], ["--by", "user"]:
        output = log("-", *view, input=text).output
        assert "\x1b" not in output and "\\x1b" in output and max(map(len, output.splitlines())) <= 80


def test_a_call_is_not_released_if_its_answer_could_not_be_saved():
    assert " withheld=bash" in logged(outcome="failed", calls=[("bash", True)])


def test_a_search_is_neither_a_released_call_nor_a_retry():
    tools = [{"type": "web_search"}, {"type": "function", "name": "ls", "parameters": {"type": "object"}}]
    turns = [Said("", [("web_search", {"query": "tides"}), ("ls", {})]), Said("", [("ls", {})])]
    receipt = play(searching("chat"), turns, tools=tools).receipt
    assert (receipt.attempts, receipt.released_calls, receipt.withheld_calls) == (2, ["ls"], ["ls"])
    (total,) = read_totals([f"2026-12-01T10:00:00+0000 {line(receipt)}"], "day").values()
    assert (total.requests, total.retried) == (1, 0)


def test_totals_of_a_file_as_people_save_it():
    lines = [logged(cost=0.25), "\n", "Warning\n", logged(day=2, outcome="failed"), logged(day=2, cost=1)]
    lines.insert(1, logged(usage=None).replace("/v1/messages", "/v1/models"))
    text = "\ufeff" + "".join(lines).replace("\n", "\r\n").rstrip()
    assert [row.split() for row in log("-", "--by", "day", input=text).output.splitlines()[1:]] == [
        ["2026-12-01", "1", "0", "0", "100", "50%", "10", "0.2500"],
        ["2026-12-02", "2", "1", "0", "200", "50%", "20", ">1.0000"],
    ]


def test_totals_take_bounded_memory():
    one = logged(model="NAME")
    tracemalloc.start()
    totals = read_totals((one.replace("NAME", str(n)) for n in range(4 * MOST_GROUPS)), "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert totals["(others)"].requests == 3 * MOST_GROUPS and peak < 5_000_000


@pytest.mark.parametrize(("wanted", "status", "said"), [("a", 1, "Several"), ("x", 1, "No"), ("ab", 0, "ab")])
def test_an_id_must_name_one_request(wanted, status, said):
    result = log("-", "--id", wanted, input=logged("ab") + logged("abc") + logged("ac"))
    assert result.exit_code == status and said in result.output


def test_a_file_that_is_no_log_is_refused(tmp_path):
    (tmp_path / "a.log").write_text(logged(), encoding="utf-16")
    assert log(tmp_path / "a.log").exit_code == 5


def test_follows_a_file_through_half_a_line_and_a_rotation(tmp_path):
    path, second = tmp_path / "serve.log", logged("second")
    path.write_text(logged("first") + second[:-9])
    with subprocess.Popen([*COMMAND, "log", path, "--follow", "--json"], stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["id"] == "first"
            with path.open("a") as file:
                file.write(second[-9:])
            assert json.loads(process.stdout.readline())["id"] == "second"
            path.write_text(logged("third"))
            assert json.loads(process.stdout.readline())["id"] == "third"
        finally:
            process.kill()
