"""A repaired history as Chat `messages`."""

from typing import Any

from streamfsm.core.jsontext import Json, merged
from streamfsm.profiles import Profile
from streamfsm.request.content import (
    PLACEHOLDER_SIGNATURE,
    as_text,
    note_late_system,
    note_reasoning_dropped,
    split_system,
    stand_in,
    states_for,
    text_of,
    with_cache_control,
    with_error_prefix,
    without_none,
)
from streamfsm.request.model import (
    CachedTurns,
    HistoryCall,
    Media,
    Message,
    NeedsWholeHistory,
    Part,
    Passthrough,
    Reply,
    Request,
    Result,
    Text,
    Thought,
    Turn,
)
from streamfsm.request.notes import Notes

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
_STATE_FIELDS = ("reasoning_details", "extra_content")


class MessageWriter:
    """The writer of a request's `messages`, in the shapes that its profile accepts."""

    def __init__(self, request: Request, profile: Profile, notes: Notes) -> None:
        self._request = request
        self._profile = profile
        self._notes = notes
        self._messages: list[Any] = []
        self._needs_placeholders = profile.reasoning_required or profile.signature_required
        self._takes_marks: bool = profile.cache_marks or profile.cache_breakpoints
        self._is_own: bool = request.same_dialect
        self._is_legacy: bool = profile.legacy_functions
        self._wants_thoughts: bool = True  # until it has been noted that this upstream takes none
        # Unless the profile says otherwise, a Chat client's own state goes back and no other's does.
        unlisted = _STATE_FIELDS if request.same_dialect else ()
        self._state_fields = unlisted if profile.state_fields is None else profile.state_fields

    def write(self, turns: list[Turn]) -> list[Any]:
        if type(turns[0]) is Message and turns[0].role == "system":
            leading, turns = split_system(turns)
            parts = [part for message in leading for part in message.parts]
            extra = {
                key: value for message in reversed(leading) for key, value in (message.extra or {}).items()
            }
            self._write_system(Message("system", parts, "", extra))
        for place, turn in enumerate(turns):
            if type(turn) is Reply:
                self._write_reply(turn)
            elif type(turn) is Message and turn.role == "user":
                self._write_user(turn.parts, turn.path, turn.extra)
            elif type(turn) is Message and self._profile.late_system:
                self._write_system(turn)
            elif type(turn) is Message:
                note_late_system(turn, self._notes)
                self._write_user(turn.parts, turn.path, turn.extra)
            elif type(turn) is CachedTurns:
                self._write_cached(turn, turns[place + 1] if place + 1 < len(turns) else None)
        return self._messages

    def _write_cached(self, cached: CachedTurns, following: Turn | None) -> None:
        """Only a reply is written without regard to the message before it."""
        if type(following) is not Reply:
            raise NeedsWholeHistory
        self._notes.repeat_step(cached.notes)
        self._messages += cached.messages

    def _write_system(self, message: Message) -> None:
        written = {"role": self._profile.system_role, "content": self._text(message.parts)}
        self._messages.append(written | (message.extra or {}))

    def _write_user(self, parts: list[Part], path: str, extra: Json | None = None) -> None:
        messages, content = self._messages, self._content(parts)
        previous = messages[-1]["role"] if messages else None
        if previous == "user" and self._profile.join_user_turns and not extra:
            self._join(messages[-1], content)
            return
        if previous == "tool" and not self._profile.user_after_tool:
            self._notes.add(path, "added_turn", "An assistant turn was added between a result and the user.")
            messages.append({"role": "assistant", "content": "I have the results."})
        message = {"role": "user", "content": content}
        messages.append(message | extra if extra else message)

    @staticmethod
    def _join(message: Json, content: str | list[Json]) -> None:
        """As parts, which the server joins: a growing string would be copied for each."""
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"] += [{"type": "text", "text": content}] if isinstance(content, str) else content

    def _text(self, parts: list[Part], mark: Json | None = None) -> str | list[Json]:
        """Content that may hold only text: a string, or parts if there are marks or fields to carry."""
        if self._is_own and any(type(p) is Passthrough or (type(p) is Text and p.extra) for p in parts):
            return [self._part(part) for part in parts if part != Text("")]
        if self._takes_marks:
            marks = [None if isinstance(part, Passthrough) else part.cache for part in parts]
            marks[-1:] = [mark or marks[-1]] if marks else []
            if any(marks):
                texts = [text_of([part], self._notes) for part in parts]
                pairs = zip(texts, marks, strict=True)
                return [
                    with_cache_control({"type": "text", "text": text}, each) for text, each in pairs if text
                ] or ""
        return parts[0].text if len(parts) == 1 and type(parts[0]) is Text else text_of(parts, self._notes)

    def _content(self, parts: list[Part]) -> str | list[Json]:
        if len(parts) == 1 and type(parts[0]) is Text and not (parts[0].extra or parts[0].cache):
            return parts[0].text
        written = [self._part(part) for part in parts]
        if all(part["type"] == "text" and len(part) == 2 for part in written):
            return "\n\n".join(part["text"] for part in written)
        return [part for part in written if part.get("text") != ""]

    def _part(self, part: Part) -> Json:
        if isinstance(part, Passthrough):
            return part.value
        if isinstance(part, Text):
            text = {"type": "text", "text": part.text}
            return (
                with_cache_control(text | (part.extra or {}), part.cache)
                if part.extra or part.cache
                else text
            )
        if written := self._media(part):
            return with_cache_control(merged(written, part.extra or {}), part.cache)
        return with_cache_control({"type": "text", "text": stand_in(part, self._notes)}, part.cache)

    def _media(self, media: Media) -> Json | None:
        if media.is_image:
            detail = "high" if media.detail == "original" and not self._request.same_dialect else media.detail
            source = without_none(url=media.url, detail=None if detail == "auto" else detail)
            return {"type": "image_url", "image_url": source}
        if not self._profile.files or media.base64 is None or as_text(media) is not None:
            return None
        if media.mime in _AUDIO_FORMATS:
            return {
                "type": "input_audio",
                "input_audio": {"data": media.base64, "format": _AUDIO_FORMATS[media.mime]},
            }
        if media.mime.startswith(("audio/", "video/")):
            return None
        return {"type": "file", "file": {"filename": media.filename, "file_data": media.url}}

    def _write_reply(self, reply: Reply) -> None:
        message: Json = {"role": "assistant", "content": None}
        parts: list[Part] = []
        thoughts: list[Thought] = []
        calls: list[Json] = []
        for item in reply.items:
            if type(item) is HistoryCall:
                calls.append(_call(item))
            elif type(item) is Message:
                said: Message = item
                parts += said.parts
                if said.extra:
                    message |= said.extra
            elif type(item) is Thought and self._may_send(item):
                thoughts.append(item)
        if parts:
            message["content"] = self._text(parts)
        if thoughts:
            self._add_reasoning(message, calls, thoughts)
        if not calls:
            self._messages.append(message)
            return
        if self._needs_placeholders:
            self._add_placeholders(message, calls[0], reply.calls[0].path)

        media: list[Part] = []
        if self._is_legacy:
            self._write_legacy_calls(message, reply.calls, media)
        else:
            message["tool_calls"] = calls
            self._messages.append(message)
            call: HistoryCall
            for call in reply.calls:
                result: Result = call.result
                content = self._result_text(call, media) if result.raw is None else result.raw
                answer = {"role": "tool", "tool_call_id": call.id, "content": content}
                self._messages.append(answer | result.extra if result.extra else answer)
        if media:
            self._write_user(media, reply.calls[-1].result.path)

    def _may_send(self, thought: Thought) -> bool:
        return bool(self._wants_thoughts or thought.states or thought.extra)

    def _write_legacy_calls(self, message: Json, calls: list[HistoryCall], media: list[Part]) -> None:
        """One call a message, each followed by its result."""
        for call in calls:
            self._messages += [
                message | {"function_call": {"name": call.name, "arguments": call.arguments}},
                {
                    "role": "function",
                    "name": call.name,
                    "content": call.result.raw or self._result_text(call, media),
                },
            ]
            message = {"role": "assistant", "content": None}

    def _result_text(self, call: HistoryCall, media: list[Part]) -> str | list[Json]:
        """A tool message holds only text, so media is put aside for a user message after the results."""
        parts = with_error_prefix(call.result) if call.result.is_error else call.result.parts
        if len(parts) == 1 and type(parts[0]) is Text and not (self._takes_marks or parts[0].extra):
            return parts[0].text
        kept: list[Part] = []
        for part in parts:
            if isinstance(part, Media) and self._media(part):
                self._notes.add(part.path, "moved", "Media in a result follows it, in a user message.")
                media += [Text(f"From the result of {call.id}:"), part]
                kept.append(Text("[attached in the next user message]"))
            else:
                kept.append(part)
        return self._text(kept, call.result.cache)

    def _add_reasoning(self, message: Json, calls: list[Json], thoughts: list[Thought]) -> None:
        field = self._profile.reasoning_field
        if (
            field is not None
            and field != "none"
            and (text := "".join([thought.text for thought in thoughts]))
        ):
            message[field] = text
        for thought in thoughts:
            if thought.states:
                self._add_states(message, calls, thought)
            if field is None and thought.extra:  # a Chat client's own fields
                message |= thought.extra
            elif thought.text and not (field in message or "reasoning_details" in message):
                self._wants_thoughts = False
                note_reasoning_dropped(thought, self._notes)

    def _add_states(self, message: Json, calls: list[Json], thought: Thought) -> None:
        for state in states_for("chat", thought, self._notes):
            details, content, position = (state.data.get(key) for key in (*_STATE_FIELDS, "call"))
            field = "reasoning_details" if isinstance(details, list) else "extra_content"
            if field not in self._state_fields:
                self._notes.add_once(
                    thought.path, "reasoning_dropped", f"The profile sends no `{field}` back."
                )
            elif isinstance(details, list):
                message.setdefault(field, []).extend(details)
            elif isinstance(content, dict):
                on_call = type(position) is int and 0 <= position < len(calls)
                (calls[state.data["call"]] if on_call else message)[field] = content

    def _add_placeholders(self, message: Json, first_call: Json, path: str) -> None:
        """For providers that refuse a call that comes without what they issued with it."""
        profile = self._profile
        if profile.reasoning_required and profile.reasoning_field not in (None, "none"):
            message.setdefault(profile.reasoning_field, "")
        if profile.signature_required and "extra_content" not in first_call:
            first_call["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
            self._notes.add_once(path, "placeholder_signature", "Unsigned calls are given a placeholder.")


def _call(call: HistoryCall) -> Json:
    written: Json = {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments},
    }
    if call.cache:
        written["cache_control"] = call.cache
    return merged(written, call.extra) if call.extra else written
