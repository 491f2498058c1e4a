"""No spelling of a key reaches a client, a log or a recording."""

import html
import json
import logging
from urllib.parse import quote

import pytest

from streamfsm.core.redaction import Redactor, worth_hiding
from streamfsm.server import Settings
from tests.support.rig import ASK, HEL, WHOLE_ASK, eventually

LONG_KEY = "sk-" + "Zy9Xw8Vu7" * 18
ODD_KEY = 'first/second+third="fourth'


@pytest.mark.parametrize(
    "spelling",
    [
        ODD_KEY,
        quote(ODD_KEY, safe=""),
        quote(quote(ODD_KEY, safe="").lower()),
        json.dumps(ODD_KEY)[1:-1].replace("/", "\\/"),
        json.dumps(json.dumps(ODD_KEY)[1:-1].replace("/", "\\/"))[1:-1],
        "".join(c if c.isalnum() else f"\\u{ord(c):04X}" for c in ODD_KEY),
        html.escape(ODD_KEY).replace("/", "&#x2F;"),
    ],
)
def test_every_spelling_is_found(spelling):
    redact = Redactor([ODD_KEY, "short"])
    assert redact.text(f"a short {spelling} b") == "a short [redacted] b"
    assert len(spelling) <= redact.reach


def test_only_fields_named_like_credentials_are_keys():
    def secrets(**fields):
        config = Settings(upstream="http://127.0.0.1:9/v1", body_fields=fields).configuration()
        return [secret.encode() for secret in worth_hiding(config.secrets)]

    assert secrets(api_key="12345678", auth={"token": "Bearer abcdefghi"}) == [b"abcdefghi", b"12345678"]
    assert secrets(prompt_cache_key="12345678", eos_token="<|im_end|>", stop=["12345678"]) == []


@pytest.fixture
def shown(proxy, receipts, caplog, tmp_path):
    """Everything that a streamed request, a whole one and a list of models leave behind."""
    caplog.set_level(logging.DEBUG, "streamfsm.server")

    def ask(**settings):
        client = proxy(record=str(tmp_path), **settings)
        answers = [client.post("/v1/responses", json=body) for body in (ASK, WHOLE_ASK)]
        answers.append(client.get("/v1/models"))
        eventually(lambda: len(receipts) == 3)
        files = [path.read_text() for path in tmp_path.iterdir()]
        return "".join(
            [*(a.text for a in answers), caplog.text, *(r.message or "" for r in receipts), *files]
        )

    return ask


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"error": {"message": f"Wrong key {LONG_KEY}"}}, None),
        (f"Wrong key {LONG_KEY}".encode(), "text/plain"),
        (f"<html><title>Wrong key {LONG_KEY}</title>".encode(), "text/html"),
        (HEL + b"data: %b\n\n" % json.dumps({"error": {"message": f"Wrong key {LONG_KEY}"}}).encode(), None),
        (HEL + f"data: Wrong key {LONG_KEY}\n\n".encode(), None),
    ],
    ids=["an error with status 200", "plain text", "a page", "an error in the stream", "an unreadable event"],
)
def test_a_long_key_is_redacted_before_it_is_shortened(upstream, shown, body, kind):
    upstream.answers(body, kind=kind)
    everything = shown(key=LONG_KEY)
    assert "Wrong key [redacted]" in everything and LONG_KEY[:16] not in everything


@pytest.mark.parametrize("place", ["key", "query", "body field"])
def test_a_key_is_redacted_wherever_it_was_given_and_however_it_comes_back(upstream, shown, place):
    error = json.dumps({"error": {"message": f"Wrong key {ODD_KEY}"}}).replace("/", "\\/")
    upstream.answers(error.encode(), 401, "application/json")
    settings = {
        "key": {"key": ODD_KEY},
        "query": {"upstream": f"{upstream.url}?key={quote(ODD_KEY, safe='')}"},
        "body field": {"body_fields": {"api_key": ODD_KEY}},
    }
    everything = shown(**settings[place])
    assert "Wrong key [redacted]" in everything and "second" not in everything


def test_a_key_in_the_path_or_the_model_is_not_logged(proxy, receipts):
    client = proxy()
    client.post("/v1/responses", json=ASK | {"model": LONG_KEY}, headers={"x-api-key": LONG_KEY})
    client.get(f"/{LONG_KEY}", headers={"x-api-key": LONG_KEY})
    eventually(lambda: len(receipts) == 2)
    assert (receipts[0].model, receipts[1].path) == ("[redacted]", "/[redacted]")
