"""What Codex, Claude Code and Gemini CLI really send."""

import copy
import json
import re
from collections import Counter

import pytest

from streamfsm import RequestError, convert_request
from streamfsm.profiles import built_in
from tests.request.strict_others import CHECKS
from tests.request.support import DIALECTS, captured, captured_names, needs_corpus, nodes, strings

pytestmark = needs_corpus

NAMES = [name for name in captured_names() if name != "codex_compaction_remote"]
FOREIGN = [(name, upstream) for name in NAMES for upstream in DIALECTS if captured(name)[1] != upstream]
SAID = re.compile(r"(\.(text|output|content|encrypted_content|image_url|data)|^instructions|^system)$")


@pytest.mark.parametrize(("name", "upstream"), FOREIGN)
def test_a_strict_upstream_accepts_it_and_nothing_is_lost_without_a_note(name, upstream):
    body, client = captured(name)
    before = copy.deepcopy(body)
    exchange = convert_request(body, client, upstream, model="m")
    CHECKS[upstream](exchange.body)
    assert body == before
    assert exchange.body == convert_request(json.dumps(body).encode(), client, upstream, model="m").body

    reasoning = [
        path for path, node in nodes(body) if isinstance(node, dict) and node.get("type") == "reasoning"
    ]
    wanted = Counter(
        node.rpartition("base64,")[2]
        for path, node in nodes(body)
        if isinstance(node, str)
        and SAID.search(path)
        and not path.startswith(tuple(f"{item}." for item in reasoning))
        and not node.startswith("x-anthropic-billing-header")
    )
    sent = strings(exchange.body)
    assert wanted and all(sent.count(text) >= count for text, count in wanted.items())
    assert not reasoning or "reasoning_dropped" in [note.code for note in exchange.notes]
    assert "cache_control" not in json.dumps(exchange.body)

    declared = {
        (path, node.get("name"))
        for path, node in nodes(body)
        if re.search(r"(tools|functionDeclarations)\[\d+\]$", path)
        and not node.keys() & {"tools", "functionDeclarations"}
    }
    tools = exchange.body.get("tools", [])
    offered = tools[0].get("functionDeclarations", tools) if tools and upstream == "gemini" else tools
    lost = sum(note.code in ("hosted_tool", "search_unavailable") for note in exchange.notes)
    assert len(offered) + lost == len(declared)


@pytest.mark.parametrize("upstream", DIALECTS)
def test_remote_compaction_is_refused_by_name(upstream):
    with pytest.raises(RequestError, match="compaction_trigger") as caught:
        convert_request(captured("codex_compaction_remote")[0], upstream=upstream)
    assert (caught.value.path, caught.value.status) == ("input[6]", 400)


@pytest.mark.parametrize("name", [name for name in NAMES if "history" not in name and "count" not in name])
def test_its_own_dialect_gets_every_field_and_every_string(name):
    body, client = captured(name)
    exchange = convert_request(body, client, client, model="m")
    body = body | {"model": "m"} if "model" in body else body
    history = {"input", "messages", "contents", "systemInstruction"}
    defaults = {
        "stream": (False,),
        "tools": ([],),
        "tool_choice": ("auto", {"type": "auto"}),
        "parallel_tool_calls": (True, False),
    }
    for key in body.keys() - history:
        assert exchange.body.get(key) == body[key] or (
            key not in exchange.body and body[key] in defaults[key]
        )
    sent = strings(exchange.body)
    lost = {
        node for path, node in nodes(body) if isinstance(node, str) and node not in sent and path[-2:] != "id"
    }
    assert lost <= {"auto", "unsigned"}  # a default, and thinking with no signature


@pytest.mark.parametrize("profile", built_in())
def test_every_profile_takes_every_body(profile):
    for name in NAMES:
        body, client = captured(name)
        assert convert_request(body, client, "chat", profile, model="m").body["messages"]
