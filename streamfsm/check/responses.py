"""The rules of an OpenAI Responses stream."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from streamfsm.check.arguments import mean_the_same
from streamfsm.check.base import Checker, show
from streamfsm.check.frames import Json

#: Where a streamed text lives in its item: a list and an index, or a field and 0.
Place = tuple[str, int]

_PART_LISTS = {"content_part": "content", "reasoning_part": "content", "reasoning_summary_part": "summary"}
#: For each family of delta events: its item's type, the item's field, and the `done` event's field.
_TEXTS = {
    "output_text": ("message", "content", "text"),
    "refusal": ("message", "content", "refusal"),
    "reasoning_text": ("reasoning", "content", "text"),
    "reasoning": ("reasoning", "content", "text"),  # the Open Responses spelling
    "reasoning_summary_text": ("reasoning", "summary", "text"),
    "function_call_arguments": ("function_call", "arguments", "arguments"),
    "custom_tool_call_input": ("custom_tool_call", "input", "input"),
}
_CALL_TEXT = {"function_call": "arguments", "custom_tool_call": "input"}
_ITEM_LISTS = {"message": "content", "reasoning": "summary"}
_OTHER_CLIENT_CALLS = ("local_shell_call", "shell_call", "apply_patch_call", "computer_call")
_ENDINGS = ("completed", "incomplete", "failed")


@dataclass
class SeenItem:
    """An output item, as far as the stream has shown it."""

    id: str
    type: str
    added: Json  # as it came, with an id or a type that may be no string
    deltas: dict[Place, list[str]] = field(default_factory=dict)
    finished: set[Place] = field(default_factory=set)
    open_parts: set[Place] = field(default_factory=set)
    part_counts: dict[str, int] = field(default_factory=dict)
    done: Json | None = None


class ResponsesChecker(Checker):
    """The rules of a Responses stream."""

    EFFECTS: ClassVar = {
        "json": "The openai SDK raises, or stops at [DONE]; Codex loses the event.",
        "event-name": "A client that dispatches on `event:` runs the wrong handler.",
        "field": "Codex silently drops an item or event that it can't parse; strict SDK parsing raises.",
        "start": "The openai SDK's stream helper raises.",
        "sequence": "Codex ignores it; a client that resumes or orders by it loses its place.",
        "order": "The openai SDK's stream helper raises; Codex drops the delta or shows it in another item.",
        "deltas": "The user watches one text, and the history keeps another.",
        "unclosed": "Codex takes an item only from `output_item.done`, so one left open is lost.",
        "output": "Codex reads the `done` events and the openai SDK the final `output`, so they disagree.",
        "no-ending": "Codex retries without knowing the cause; the openai SDK has no final response.",
        "masked-ending": "Codex takes `response.completed` as success whatever it holds, and exits 0.",
        "ending": "The client can't tell why the answer ended; Codex loses the error's message.",
        "after-ending": "Older Codex versions read on, so a later `response.completed` undoes a failure.",
        "half-call": "Codex runs it if it parses; if not, the broken arguments stay in its history.",
        "early-call": "Codex runs a call at `output_item.done`, and again if a retry repeats it.",
        "call-id": "The openai SDK's stream helper raises; Codex runs both and keeps both under one id.",
        "usage": "Codex can't parse the ending, and asks for the whole answer again.",
    }

    def __init__(self) -> None:
        super().__init__()
        self.response_id: str | None = None
        self.started = False
        self.sequence: int | None = None
        self.items: dict[int, SeenItem] = {}
        self.item_ids: set[str] = set()

    @staticmethod
    def recognises(event: Json) -> bool:
        kind = event.get("type")
        return isinstance(kind, str) and kind.startswith("response.")

    def on_event(self, event: Json, name: str | None) -> None:
        kind = self.need(event, "type", str)
        if self.ended_at is not None:
            return self.fault("after-ending", f"{show(kind)} follows the terminal event")
        if name not in (None, kind):
            self.fault("event-name", f"`event:` says {show(name)} and `type` says {show(kind)}")
        if self.started == (kind == "response.created"):
            self.fault("start", "`response.created` must come first, and once")
        self.started = True
        self.check_sequence(event)
        family, _, step = kind.removeprefix("response.").rpartition(".")
        if kind == "error":
            self.has_error = True
        elif not family and step in ("created", "queued", "in_progress", *_ENDINGS):
            self.on_response(step, self.need(event, "response", dict))
        elif family == "output_item" and step == "added":
            self.on_item_added(event)
        elif "output_index" in event or family in (*_TEXTS, *_PART_LISTS, "output_item"):
            self.on_item_event(family, step, event)

    def check_sequence(self, event: Json) -> None:
        number = self.need(event, "sequence_number", int, "sequence")
        expected = None if self.sequence is None else self.sequence + 1
        if type(event.get("sequence_number")) is not int:
            self.sequence = None
            return
        if expected not in (None, number):
            self.fault("sequence", f"`sequence_number` is {show(number)} after {show(self.sequence)}")
        self.sequence = number

    def on_item_added(self, event: Json) -> None:
        index, added = self.need(event, "output_index", int), self.need(event, "item", dict)
        item = SeenItem(self.need(added, "id", str), self.need(added, "type", str), added)
        if index != len(self.items):
            self.fault("order", f"a new item has `output_index` {show(index)}, not {len(self.items)}")
        if item.id and item.id in self.item_ids:
            self.fault("order", f"two items have the id {show(item.id)}")
        self.check_item_fields(added)
        self.items[index] = item
        self.item_ids.add(item.id)

    def check_item_fields(self, item: Json) -> None:
        kind = str(item.get("type"))
        if kind in _ITEM_LISTS:
            self.objects(item, _ITEM_LISTS[kind])
        elif kind in _CALL_TEXT:
            for key in ("call_id", "name", _CALL_TEXT[kind]):
                self.need(item, key, str)

    def on_item_event(self, family: str, step: str, event: Json) -> None:
        item = self.items.get(self.need(event, "output_index", int))
        if family == "output_item" and step == "done":
            return self.on_item_done(item, self.need(event, "item", dict))
        if item is None or item.done is not None:
            return self.fault("order", f"{show(event.get('type'))} is for an item that is not open")
        if family not in _TEXTS and family not in _PART_LISTS:
            return None  # annotations and the progress of hosted tools
        if self.need(event, "item_id", str) not in ("", item.id):
            self.fault("order", f"`item_id` is {show(event['item_id'])}, but that item is {show(item.id)}")
        if family in _PART_LISTS:
            self.on_part(item, self.place(_PART_LISTS[family], event), step, self.need(event, "part", dict))
        elif step in ("delta", "done"):
            self.on_text(item, family, step, event)

    def place(self, key: str, event: Json) -> Place:
        return key, self.need(event, f"{key}_index", int) if key in _PART_LISTS.values() else 0

    def on_part(self, item: SeenItem, place: Place, step: str, part: Json) -> None:
        key, index = place
        if step == "added":
            count = item.part_counts.get(key, 0)
            if index != count:
                self.fault("order", f"a new part has `{key}_index` {show(index)}, not {count}")
            item.part_counts[key] = count + 1
            item.open_parts.add(place)
        elif place in item.open_parts:
            item.open_parts.remove(place)
            self.compare(item, place, _part_text(part))
        else:
            self.fault("order", "a part that is not open is closed")

    def on_text(self, item: SeenItem, family: str, step: str, event: Json) -> None:
        item_type, key, done_key = _TEXTS[family]
        place = self.place(key, event)
        if item.type != item_type:
            return self.fault("order", f"`{family}.{step}` is for an item of type {show(item.type)}")
        if place in item.finished or (key in _PART_LISTS.values() and place not in item.open_parts):
            self.fault("order", f"`{family}.{step}` is for a part that is not open")
        if step == "delta":
            item.deltas.setdefault(place, []).append(self.need(event, "delta", str))
        else:
            item.finished.add(place)
            self.compare(item, place, self.need(event, done_key, str))

    def compare(self, item: SeenItem, place: Place, whole: object) -> None:
        """A text may come whole with no deltas, but every statement of it must agree with the one before."""
        streamed = "".join(item.deltas[place]) if place in item.deltas else whole
        if streamed != whole and not (place[0] == "arguments" and mean_the_same(str(streamed), str(whole))):
            self.fault("deltas", f"{show(streamed)} was streamed, but this event has {show(whole)}")
        item.deltas[place] = [whole if isinstance(whole, str) else ""]

    def on_item_done(self, item: SeenItem | None, done: Json) -> None:
        self.check_item_fields(done)
        self.release_if_call(done)  # clients act on this event even when it is out of order
        if done.get("type") == "message":
            self.said += [text for text in _texts(done).values() if isinstance(text, str)]
        if item is None or item.done is not None:
            return self.fault("order", "an item that is not open is closed")
        if any(done.get(key, "") != item.added.get(key, "") for key in ("id", "type")):
            self.fault("order", f"{show(item.id)} is closed with another id or type")
        if item.open_parts:
            self.fault("unclosed", f"{show(item.id)} is closed with a part still open")
        texts = _texts(done)
        for place in item.deltas:
            self.compare(item, place, texts.get(place, ""))
        item.done = done

    def release_if_call(self, done: Json) -> None:
        if not _is_for_the_client(done):
            return
        name, arguments = str(done.get("name", done.get("type"))), done.get("arguments")
        self.claim_call_id(str(done.get("call_id") or ""))
        if done.get("status") in ("incomplete", "in_progress"):
            self.fault("half-call", f"{show(name)} is released with the status {show(done['status'])}")
        else:
            self.release_call(name, arguments if isinstance(arguments, str) else None)

    def on_response(self, step: str, response: Json) -> None:
        response_id = self.need(response, "id", str)
        if self.response_id not in (None, response_id):
            self.fault("start", f"the response's id changes to {show(response_id)}")
        self.response_id = response_id
        if step not in _ENDINGS:
            return
        self.end(succeeded=step == "completed")
        self.check_usage(response)
        if step == "completed":
            self.check_success(response)
        else:
            self.check_cause(step, response)
        if step != "failed":
            self.check_output(self.objects(response, "output"), exact=step == "completed")

    def check_success(self, response: Json) -> None:
        # A hosted tool may give up, and the model still finish.
        closed = [item.done for item in self.items.values() if item.done is not None]
        closed = [done for done in closed if str(done.get("type")) in _ITEM_LISTS or _is_for_the_client(done)]
        status = self.need(response, "status", str)
        signs = {
            f"has the status {show(status)}": status not in ("", "completed"),
            "has `incomplete_details`": response.get("incomplete_details"),
            "has an `error`": response.get("error"),
            "follows an `error` event": self.has_error,
            "holds an incomplete item": any(done.get("status") == "incomplete" for done in closed),
        }
        if found := [sign for sign, present in signs.items() if present]:
            self.fault("masked-ending", f"`response.completed` {' and '.join(found)}")
        for item in self.items.values():
            if item.done is None:
                self.fault("unclosed", f"{show(item.id)} is still open")

    def check_cause(self, step: str, response: Json) -> None:
        if response.get("status") != step:
            self.fault("ending", f"`response.{step}` has the status {show(response.get('status'))}")
        key, fields = (
            ("error", ("code", "message")) if step == "failed" else ("incomplete_details", ("reason",))
        )
        cause = self.need(response, key, dict, "ending")
        if cause is response.get(key):
            for each in fields:
                self.need(cause, each, str, "ending")

    def check_output(self, output: list[Json], *, exact: bool) -> None:
        """An incomplete response may list items that were never closed, or leave them out."""
        listed = {str(entry.get("id", "")): entry for entry in output}
        streamed = [item.added.get("id", "") for item in self.items.values()]
        if exact and [entry.get("id", "") for entry in output] != streamed:
            return self.fault("output", "`output` does not list the streamed items in their order")
        for item in self.items.values():
            if item.id and item.done is not None and _meaning(listed.get(item.id, {})) != _meaning(item.done):
                self.fault("output", f"{show(item.id)} is not in `output` as its `done` event had it")

    def check_usage(self, response: Json) -> None:
        usage = self.optional(response, "usage", dict, "usage")
        if usage is not response.get("usage"):
            return
        self.need_counts(usage, "input_tokens", "output_tokens", "total_tokens")
        for key, count in (
            ("input_tokens_details", "cached_tokens"),
            ("output_tokens_details", "reasoning_tokens"),
        ):
            if usage.get(key) is not None:
                self.need_counts(self.need(usage, key, dict, "usage"), count)


def _is_for_the_client(item: Json) -> bool:
    """Whether it is a call that the client runs, and not the provider."""
    environment = item.get("environment")
    if isinstance(environment, dict) and str(environment.get("type")).startswith("container"):
        return False
    return item.get("type") in (*_CALL_TEXT, *_OTHER_CLIENT_CALLS) or item.get("execution") == "client"


def _part_text(part: Any) -> object:
    return part.get("text", part.get("refusal")) if isinstance(part, dict) else None


def _texts(item: Json) -> dict[Place, object]:
    texts: dict[Place, object] = {(key, 0): item[key] for key in _CALL_TEXT.values() if key in item}
    for key in _PART_LISTS.values():
        if isinstance(parts := item.get(key), list):
            texts.update({(key, index): _part_text(part) for index, part in enumerate(parts)})
    return texts


def _meaning(item: Json) -> object:
    """Not the whole item: OpenAI encrypts reasoning anew each time that it sends it."""
    return _texts(item), [item.get(key) for key in ("type", "call_id", "name", "namespace")]
