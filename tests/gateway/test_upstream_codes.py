"""An upstream's error is a failure, even if its code is one that steers our own steps."""

import json

import pytest

from streamfsm import Gateway, Translator
from streamfsm.gateway import Done
from tests.support.streams import frame, text

each_code = pytest.mark.parametrize("code", ["attempt_mismatch", "interrupted", "client_disconnected"])


@each_code
def test_in_a_stream(code):
    translator = Translator()
    translator.feed(text("Hi") + frame({"error": {"message": "No.", "code": code}}))
    assert (translator.outcome.status, translator.outcome.reason) == ("failed", f"upstream_{code}")


@each_code
def test_in_a_refusal(code):
    relay = Gateway().open("POST", "/v1/responses", {}, b'{"model": "m", "input": "Hi", "stream": true}')
    relay.commands.clear()
    relay.head(400, {"content-type": "application/json"})
    relay.feed(json.dumps({"error": {"message": "No.", "code": code}}).encode())
    relay.end()
    (receipt,) = (command.receipt for command in relay.commands if isinstance(command, Done))
    assert (receipt.status, receipt.outcome, receipt.reason) == (400, "failed", f"upstream_{code}")
