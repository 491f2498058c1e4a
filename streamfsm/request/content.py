"""Small steps on message content that several dialects share."""

from base64 import b64decode
from collections.abc import Iterable
from typing import Any

import msgspec

from streamfsm.core.context import CUSTOM_INPUT
from streamfsm.core.jsontext import Json, to_json
from streamfsm.core.notes import Loss
from streamfsm.core.provider_state import ProviderState
from streamfsm.request.images import image_type
from streamfsm.request.model import Media, Message, OutputFormat, Part, Request, Result, Text, Thought, Turn
from streamfsm.request.notes import Notes

# Google documents this value for calls that its own models did not make.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
_PDF_START = "JVBER"  # "%PDF" in base64
OPENING = "Begin."  # for the user turn that `alternate` may add


def custom_arguments(text: str) -> str:
    return to_json({CUSTOM_INPUT: text})


def without_none(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def merge(body: Json, more: Json) -> None:
    """Add `more` to `body`, object by object, sharing nothing with it that a caller could change."""
    for key, value in more.items():
        if isinstance(value, dict):
            if not isinstance(body.get(key), dict):
                body[key] = {}
            merge(body[key], value)
        else:
            body[key] = msgspec.to_builtins(value)


def data_url(mime: str, base64: str) -> str:
    return f"data:{mime};base64,{base64}"


def media_at(url: str, assumed_mime: str, path: str) -> Media:
    stated = url[5:200].partition(",")[0].partition(";")[0] if url.startswith("data:") else ""
    return Media(url, stated or assumed_mime, path)


def file_media(data: str, name: str | None, path: str) -> Media:
    """OpenAI's `file_data`, which is a data URL or bare base64."""
    mime = "application/pdf"
    if not data.startswith("data:"):
        mime = mime if data.startswith(_PDF_START) else _file_type(data, name) or mime
        data = data_url(mime, data)
    media = media_at(data, mime, path)
    media.name = name
    return media


def _file_type(base64: str, name: str | None) -> str | None:
    """By the file's bytes, and then by its name."""
    from mimetypes import guess_type

    if image := image_type(base64):
        return image
    named = guess_type(name or "")[0]
    if named == "application/pdf" or (named or "").startswith("text/"):
        return named
    text = as_text(Media(data_url("text/plain", base64), "text/plain", ""))
    return "text/plain" if text and "\0" not in text else named


def as_text(media: Media) -> str | None:
    """The content of an inline text file, which any model can read."""
    if media.mime.startswith("text/") and (data := media.base64) is not None:
        try:
            return b64decode(data).decode()
        except ValueError:
            return None
    return None


def stand_in(media: Media, notes: Notes) -> str:
    """Text in place of media that the upstream can't take, so that the model knows of the gap."""
    text = as_text(media)
    if text is not None:
        return text
    kind = "image" if media.is_image else "file"
    code: Loss = "image_dropped" if media.is_image else "dropped"
    notes.add(media.path, code, f"The upstream does not accept this {kind}.")
    return f"[{kind} omitted]"


def text_of(parts: list[Part], notes: Notes) -> str:
    """Parts for a place that holds only text."""
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0].text
    texts = []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, Media):
            texts.append(stand_in(part, notes))
        else:
            texts.append(to_json(part.value))
    return "\n\n".join(texts)


def with_error_prefix(result: Result) -> list[Part]:
    """A result's parts for a dialect with no error flag."""
    if not result.is_error:
        return result.parts
    first = result.parts[0] if result.parts else None
    if not isinstance(first, Text):
        return [Text("Error"), *result.parts]
    return (
        result.parts
        if "error" in first.text[:20].lower()
        else [Text(f"Error: {first.text}"), *result.parts[1:]]
    )


def split_system(turns: list[Turn]) -> tuple[list[Message], list[Turn]]:
    """The leading system messages, and the rest."""
    leading = []
    for turn in turns:
        if not (isinstance(turn, Message) and turn.role == "system"):
            break
        leading.append(turn)
    return leading, turns[len(leading) :]


def instruct(request: Request, line: str) -> None:
    """Add a line to the end of the system prompt."""
    leading, _ = split_system(request.turns)
    if leading:
        leading[-1].parts.append(Text(line))
    else:
        request.turns.insert(0, Message("system", [Text(line)], ""))


def note_late_system(message: Message, notes: Notes) -> None:
    notes.add(message.path, "late_system", "A system message inside the history is sent as a user message.")


def alternate(
    turns: Iterable[tuple[str, list[Json], Json]], notes: Notes
) -> list[tuple[str, list[Json], Json]]:
    """Join neighbouring (role, blocks, other fields) of one role, and begin with a user turn."""
    joined: list[tuple[str, list[Json], Json]] = []
    for role, blocks, extra in turns:
        if joined and joined[-1][0] == role and not (role == "system" and (extra or joined[-1][2])):
            joined[-1][1].extend(blocks)
            joined[-1][2].update(extra)
        elif blocks or (extra and role == "system"):
            joined.append((role, blocks, dict(extra)))
    if not joined or joined[0][0] != "user":
        notes.add("", "added_turn", "A user turn was added, since the upstream needs one first.")
        joined.insert(0, ("user", [], {}))
    return joined


def states_for(dialect: str, thought: Thought, notes: Notes) -> list[ProviderState]:
    """The state that an upstream of this dialect issued, each with the reasoning that it signs."""
    own = []
    for state in thought.states:
        if state.dialect == dialect and state.data:
            own.append(state)
        elif state.data:
            notes.add_once(thought.path, "foreign_state", "Another vendor's opaque state is ignored.")
    if own and not any(state.text for state in thought.states):
        own[-1] = ProviderState(dialect, own[-1].data, thought.text)
    return own


def note_reasoning_dropped(thought: Thought, notes: Notes) -> None:
    notes.add_once(thought.path, "reasoning_dropped", "Earlier reasoning is not sent to this upstream.")


def replayed_thought(parts: list[Part], path: str) -> Thought | None:
    """pydantic-ai returns unsigned reasoning as an assistant's text, in tags."""
    if len(parts) != 1 or not isinstance(parts[0], Text) or not (text := parts[0].text).startswith("<think"):
        return None
    for tag in ("think", "thinking"):
        opening, closing = f"<{tag}>\n", f"\n</{tag}>"
        if text.startswith(opening) and text.find(closing) == len(text) - len(closing):
            return Thought(text[len(opening) : -len(closing)], [], path)
    return None


def with_cache_control(block: Json, mark: Json | None) -> Json:
    return block | {"cache_control": mark} if mark else block


def with_breakpoint(part: Json, mark: Json | None) -> Json:
    """OpenAI's spelling of a cache mark."""
    return {**part, "prompt_cache_breakpoint": {"mode": "explicit"}} if mark else part


def json_instruction(output: OutputFormat) -> str:
    schema = output.described_schema()
    return "Answer with JSON alone" + (f", matching this schema: {to_json(schema)}" if schema else ".")


def mentions_json(request: Request) -> bool:
    """OpenAI, DeepSeek and Qwen refuse `json_object` unless a message has the word."""
    if request.cached and request.cached.mentions_json:
        return True
    return any(
        isinstance(part, Text) and "json" in part.text.lower()
        for turn in request.turns
        if isinstance(turn, Message)
        for part in turn.parts
    )


def note_json_asked(output: OutputFormat, notes: Notes) -> None:
    notes.add(output.path, "json_asked", "A line that asks for JSON was added, as this format needs one.")
