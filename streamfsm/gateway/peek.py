"""The one look at a request's body before it is converted. It serves both the state layer and routing."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import DEFAULT_LIMITS, Limits
from streamfsm.request.decoding import decode_object

_OPENING_TURNS = 8  # The first user message is looked for in this many.
SILENT_TURNS = b'{"role":"assistant"},' * _OPENING_TURNS  # So no later message is taken for the first.
_LONGEST_TEXT = 1 << 16
_RESOLVED_ITEMS = ("item_reference", "compaction_trigger")


class Peek(NamedTuple):
    """What a body says, in any dialect. It is small, so a huge body can be read in another process."""

    model: str
    # The client's own name for the conversation. Some give all of theirs the same, so it is not enough.
    conversation_name: str
    first_words: str
    uses_store: bool  # It is to be stored, if there is a store.
    needs_resolving: bool  # With or without a store, it cannot go straight to conversion.


class _Turn(Struct, gc=False):
    """One turn of a history, in any dialect."""

    type: Any = None
    role: Any = None
    content: Raw = Raw()
    parts: Raw = Raw()


class _Body(Struct, gc=False):
    """The turns' contents are skipped, and not decoded."""

    model: Any = None
    prompt_cache_key: Any = None
    metadata: Any = None
    store: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    context_management: Any = None
    background: Any = None
    messages: list[_Turn] | None = None
    input: list[_Turn] | str | None = None
    contents: list[_Turn] | None = None


_decode = msgspec.json.Decoder(_Body).decode


def peek(body: bytes, limits: Limits = DEFAULT_LIMITS) -> Peek:
    """Raises `ApiError` for what is no JSON object. Other faults are left for conversion to describe."""
    try:
        seen = _decode(body)
    except JSON_ERRORS:
        seen = _decode_slowly(body, limits)
    user = seen.metadata.get("user_id") if isinstance(seen.metadata, dict) else None
    needs_resolving = bool(
        seen.previous_response_id or seen.conversation or seen.context_management or seen.background
    )
    for item in seen.input if type(seen.input) is list else ():
        if item.type in _RESOLVED_ITEMS or not (item.type or item.role):
            needs_resolving = True
    return Peek(
        _text(seen.model),
        _text(seen.prompt_cache_key or user),
        _text(_opening(seen.messages or seen.input or seen.contents or [])),
        seen.store is not False,
        needs_resolving,
    )


def peek_at_part(part: bytes, body: bytes, limits: Limits) -> Peek:
    """`peek`, given the body with `SILENT_TURNS` in place of some that need no resolving."""
    with suppress(ApiError):  # The error is to name its place in the whole.
        if part is not body and (seen := peek(part, limits)).first_words:
            return seen
    return peek(body, limits)


def _decode_slowly(body: bytes, limits: Limits) -> _Body:
    """For a body that needs repair, as one with half a surrogate pair does, or has turns of a wrong type."""
    fields = decode_object(body, limits)
    with suppress(*JSON_ERRORS):
        return _decode(msgspec.json.encode(fields))
    return _Body(fields.get("model"), store=False)


def _text(value: object) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""


def _opening(turns: list[_Turn] | str) -> str:
    """Only the text counts, since clients move cache marks from turn to turn."""
    if isinstance(turns, str):
        return turns
    for turn in turns[:_OPENING_TURNS]:
        if turn.role in ("user", None) and (raw := turn.content or turn.parts):
            with suppress(*JSON_ERRORS):
                content = msgspec.json.decode(raw)
                parts = content if isinstance(content, list) else [content]
                texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
                if opening := "".join(text for text in texts if isinstance(text, str)):
                    return opening
    return ""
