"""Within a dialect, a vendor's SDK builds from our stream all that it builds from the provider's own."""

import re

import openai
import pytest
from google import genai

from streamfsm.core.context import Context
from tests.dialects.test_recordings import CHAT, OTHERS, dialect_of
from tests.support.sdks import _http, anthropic_message
from tests.support.streams import Run

# The fields that may differ, as patterns for their paths, and why.
CHANGED = {
    "chat": {
        r".*\.(role|tool_calls\.id|function\.name|reasoning_details\.(id|format))": "The SDK joins repeats.",
        r"\.created|\.usage\.(\w+_tokens|cost\..*)|.*\.index": "A zero or a -1 gives way to a real value.",
        r"\.choices\.obfuscation": "It is padding.",
        r"\.choices\.finish_reason": "It is one of OpenAI's, and says so if there are calls.",
        r"\.choices\.logprobs\..*": "Only those of the text pass, with a note.",
    },
    "responses": {
        r"\.output\.(id|encrypted_content|summary\.text)": "The events' value stands if the end has another.",
    },
    "anthropic": {},
    "gemini": {},
}
# The few recordings that may differ in one more field.
CHANGED_IN = {
    r".*think-tags.*": (".choices.message.content", "Reasoning in <think> tags becomes reasoning."),
    r"xai--annotations-custom-tool.*": (
        ".output",
        "Clients would run the searches that xAI reports as calls.",
    ),
    r"mistral--content-array-text.*": (".choices.message.content", "The SDK loses text that comes as parts."),
    r"openrouter--text-reasoning.*": (
        ".output.content",
        "It is done after the next item, so only its summary passes.",
    ),
    r"gemini--tool-parallel-partial.*": (".parts", "The pieces of a call are joined."),
}


def chat(body):
    client = openai.OpenAI(api_key="x", http_client=_http(body))
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        for _ in stream:
            pass
        return stream.current_completion_snapshot.to_dict(warnings=False)


def responses(body):
    client = openai.OpenAI(api_key="x", http_client=_http(body))
    *_, last = client.responses.create(model="m", input="hi", stream=True)
    return last.response.to_dict(warnings=False)


def gemini(body):
    """This SDK gives only chunks, so the last value of each field stands, and texts are joined."""
    client = genai.Client(api_key="x", http_options={"httpx_client": _http(body)})
    final, candidate, parts, texts = {}, {}, [], {}
    for chunk in client.models.generate_content_stream(model="m", contents="hi"):
        final |= chunk.model_dump(exclude_none=True, exclude={"sdk_http_response"})
        for each in final.pop("candidates", ()):
            for part in each.pop("content", {}).get("parts", ()):
                kind = "thought" if part.pop("thought", False) else "text"
                texts[kind] = texts.get(kind, "") + part.pop("text", "")
                parts += [part] if part else []
            candidate |= each
    return final | candidate | texts | {"parts": parts}


FINAL = {"chat": chat, "responses": responses, "gemini": gemini}
FINAL["anthropic"] = lambda body: anthropic_message(body).to_dict(warnings=False)


def lost(theirs, ours, path=""):
    """The paths of what the provider said and we did not. We may add fields that the dialect requires."""
    if isinstance(theirs, dict) and isinstance(ours, dict | None):
        return [each for key in theirs for each in lost(theirs[key], (ours or {}).get(key), f"{path}.{key}")]
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        return [each for pair in zip(theirs, ours, strict=True) for each in lost(*pair, path)]
    return [] if theirs == ours or theirs in (None, "", []) else [(path, theirs, ours)]


@pytest.mark.parametrize("file", CHAT + OTHERS)
def test_the_final_object_is_the_providers(file):
    dialect, stream = dialect_of(file), file.read_bytes()
    choices = 1 + max(map(int, re.findall(rb'"choices": ?\[\{"index": ?(\d)', stream)), default=0)
    run = Run(
        stream, upstream=dialect, client=dialect, context=Context(stateful_upstream=True, choices=choices)
    )
    if run.outcome.http_status != 200:
        pytest.skip("The answer is an error or is cut.")
    try:
        direct = FINAL[dialect](stream)
    except Exception:
        pytest.skip("The SDK cannot read the provider's own stream.")
    changes = lost(direct, FINAL[dialect](run.output))
    allowed = [
        *CHANGED[dialect],
        *(path for name, (path, _) in CHANGED_IN.items() if re.fullmatch(name, file.name)),
    ]
    assert [each for each in changes if not any(re.fullmatch(path, each[0]) for path in allowed)] == []
