"""A repaired history as Anthropic's `system` and `messages`."""

from collections.abc import Iterator

from streamfsm.core.jsontext import Json, arguments_object
from streamfsm.profiles import Profile
from streamfsm.request.content import (
    OPENING,
    alternate,
    note_late_system,
    note_reasoning_dropped,
    split_system,
    stand_in,
    states_for,
    with_cache_control,
    without_none,
)
from streamfsm.request.model import (
    HistoryCall,
    Media,
    Message,
    Part,
    Passthrough,
    Reply,
    Request,
    Text,
    Thought,
    Turn,
)
from streamfsm.request.notes import Notes

_OPENAI_CIPHERTEXT = "gAAAAA"  # Other bridges leave it in a history as a signature.
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def write_messages(request: Request, profile: Profile, notes: Notes) -> Json:
    leading, turns = split_system(request.turns)
    if request.same_dialect:  # The client's own system messages keep their places, and so their fields.
        leading = [message for message in leading if message.path in ("system", "")]
        turns = request.turns[len(leading) :]
    system = [block for message in leading for block in _blocks(message.parts, notes, media=False)]
    messages = [
        {"role": role, "content": blocks if blocks or extra else [{"type": "text", "text": OPENING}]} | extra
        for role, blocks, extra in alternate(_turns(turns, request.same_dialect, profile, notes), notes)
    ]
    return without_none(system=system or None, messages=messages)


def _turns(
    turns: list[Turn], same_dialect: bool, profile: Profile, notes: Notes
) -> Iterator[tuple[str, list[Json], Json]]:
    for turn in turns:
        if isinstance(turn, Reply):
            extras = (item.extra or {} for item in turn.items if isinstance(item, Message))
            yield (
                "assistant",
                _reply(turn, same_dialect, profile, notes),
                {k: v for extra in extras for k, v in extra.items()},
            )
            yield "user", [_result(call, notes) for call in turn.calls], {}
        elif isinstance(turn, Message):
            if turn.role == "system" and not same_dialect:
                note_late_system(turn, notes)
            yield turn.role if same_dialect else "user", _blocks(turn.parts, notes), turn.extra or {}
        elif isinstance(
            turn, Passthrough
        ):  # These are the fields of a message that has no blocks of its own.
            yield turn.value["role"], [], turn.value


def _reply(reply: Reply, same_dialect: bool, profile: Profile, notes: Notes) -> list[Json]:
    blocks: list[Json] = []
    for item in reply.items if same_dialect else reply.in_speaking_order("anthropic"):
        if isinstance(item, Thought):
            blocks += _thinking(item, profile, notes)
        elif isinstance(item, HistoryCall):
            use = {
                "type": "tool_use",
                "id": item.id,
                "name": item.name,
                "input": arguments_object(item.arguments),
            }
            blocks.append(with_cache_control(use | (item.extra or {}), item.cache))
        elif isinstance(item, Message):
            blocks += _blocks(item.parts, notes, media=False)
    if (
        profile.reasoning_required
        and reply.calls
        and not any(block["type"] == "thinking" for block in blocks)
    ):
        blocks.insert(0, _unsigned(""))
    return blocks


def _unsigned(text: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": ""}


def _thinking(thought: Thought, profile: Profile, notes: Notes) -> list[Json]:
    """Anthropic refuses thinking that it did not sign. Some who speak its dialect need it all the same."""
    blocks: list[Json] = []
    for state in states_for("anthropic", thought, notes):
        if profile.checks_signatures and str(state.data.get("signature")).startswith(_OPENAI_CIPHERTEXT):
            notes.add_once(thought.path, "foreign_state", "Another vendor's opaque state is ignored.")
            continue
        if "redacted" in state.data:
            block = {"type": "redacted_thinking", "data": state.data["redacted"]}
        else:
            block = {
                "type": "thinking",
                "thinking": state.text,
                "signature": state.data.get("signature"),
            }
        # The client's own fields go once, or a blob of many states would multiply them.
        blocks.append(block if blocks else block | (thought.extra or {}))
    if not blocks and thought.text and (profile.plain_reasoning or profile.reasoning_required):
        blocks.append(_unsigned(thought.text))
    elif not blocks and thought.text:
        note_reasoning_dropped(thought, notes)
    return blocks


def _result(call: HistoryCall, notes: Notes) -> Json:
    result = call.result
    blocks = _blocks(result.parts, notes)
    is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    content = blocks[0]["text"] if is_plain else blocks or None
    written = without_none(
        type="tool_result", tool_use_id=call.id, content=content, is_error=result.is_error or None
    )
    return with_cache_control(written | (result.extra or {}), result.cache)


def _blocks(parts: list[Part], notes: Notes, media: bool = True) -> list[Json]:
    """Anthropic refuses blank text."""
    return [
        part.value
        if isinstance(part, Passthrough)
        else with_cache_control(_block(part, notes, media), part.cache)
        for part in parts
        if not isinstance(part, Text) or part.text.strip()
    ]


def _block(part: Text | Media, notes: Notes, media: bool) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} | (part.extra or {})
    kind = "image" if part.is_image else "document"
    title = {"title": part.name} if part.name and not part.is_image else {}
    if media and part.base64 is not None and part.mime in (*_IMAGE_TYPES, "application/pdf"):
        return {
            "type": kind,
            "source": {"type": "base64", "media_type": part.mime, "data": part.base64},
        } | title
    if media and part.is_on_the_web and (part.is_image or part.mime == "application/pdf"):
        return {"type": kind, "source": {"type": "url", "url": part.url}} | title
    return {"type": "text", "text": stand_in(part, notes)}
