"""The parts of a Chat chunk that are read. Fields that cannot change the answer take any type."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from streamfsm.machine.logprobs import encode_logprobs
from streamfsm.machine.outcome import Usage
from streamfsm.machine.reader import count


class Function(Struct, gc=False):
    """The function part of a call's fragment."""

    name: str | None = None
    arguments: Any = None


class CustomCall(Struct, gc=False):
    """The same part for a custom tool, whose input is free text."""

    name: str | None = None
    input: str | None = None


class Fragment(Struct, gc=False):
    """One entry of a delta's `tool_calls`."""

    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    custom: CustomCall | None = None
    extra_content: dict[str, Any] | None = None


class Delta(Struct, gc=False):
    """A choice's delta, or its whole message, with every provider's spelling of reasoning."""

    content: str | list[Any] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: str | None = None
    thinking: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None
    annotations: list[Any] | None = None
    extra_content: dict[str, Any] | None = None
    audio: Any = None
    images: Any = None
    executed_tools: Any = None


class Choice(Struct, gc=False):
    """One entry of a chunk's `choices`."""

    index: int | None = None
    delta: Delta | tuple[()] | None = None  # PHP writes an empty object as []
    finish_reason: str | None = None
    native_finish_reason: Any = None  # What the provider behind OpenRouter said.
    logprobs: Raw = Raw()
    usage: Any = None
    error: Any = None
    stop_reason: Any = None  # the stop sequence that matched, from vLLM
    matched_stop: Any = None  # and from SGLang
    # Where some providers put what belongs in the delta.
    message: Raw = Raw()
    text: Any = None
    tool_calls: list[Fragment] | None = None


class Chunk(Struct, gc=False):
    """A Chat Completions chunk, or a whole completion."""

    id: Any = None
    choices: list[Choice] | None = None
    model: Any = None
    usage: Any = None
    error: Any = None
    x_groq: Any = None
    base_resp: Any = None
    citations: Raw = Raw()


class _Alternative(Struct, gc=False):
    """A token and its log probability."""

    token: str
    logprob: float
    bytes: list[int]


class _Logprob(_Alternative, gc=False):
    """A chosen token, with its alternatives."""

    top_logprobs: list[_Alternative] = []


class _Logprobs(Struct, gc=False):
    """A choice's `logprobs`."""

    content: list[_Logprob]


decode_chunk = msgspec.json.Decoder(Chunk, strict=False).decode  # an index may be "0" or 0.0
decode_message = msgspec.json.Decoder(Delta | None).decode
_decode_logprobs = msgspec.json.Decoder(_Logprobs).decode


def read_usage(usage: dict[str, Any]) -> Usage | None:
    prompt = count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    completion = count(usage.get("completion_tokens") or usage.get("output_tokens"))
    if not prompt and not completion:
        return None
    cached = (
        usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
        or usage.get("cache_read_input_tokens")
    )
    written, reasoning = usage.get("cache_creation_input_tokens"), usage.get("reasoning_tokens")
    if type(details := usage.get("prompt_tokens_details")) is dict:
        cached = details.get("cached_tokens") or cached
        written = details.get("cache_write_tokens") or written
    if type(details := usage.get("completion_tokens_details")) is dict:
        reasoning = details.get("reasoning_tokens") or reasoning
    reasoning = count(reasoning) if reasoning else 0
    if reasoning and usage.get("total_tokens") == prompt + completion + reasoning:  # xAI counts them apart
        completion += reasoning
    return Usage(
        prompt, completion, count(cached) if cached else 0, count(written) if written else 0, reasoning
    )


def read_logprobs(raw: Raw) -> bytes | None:
    """The text's logprobs as `Item.logprobs` holds them, or None if there are only others."""
    try:
        return encode(_decode_logprobs(raw).content)[1:-1]
    except msgspec.ValidationError:
        logprobs = msgspec.json.decode(raw)
    if not isinstance(logprobs, dict):
        return None
    entries = logprobs.get("content")
    if not entries and isinstance(tokens := logprobs.get("tokens"), list):  # the older, columnar form
        values = logprobs.get("token_logprobs")
        pairs = zip(tokens, values if isinstance(values, list) else (), strict=False)
        entries = [{"token": token, "logprob": value} for token, value in pairs]
    if not entries:
        return None if any(logprobs.values()) else b""
    return encode_logprobs(entries)
