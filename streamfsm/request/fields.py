"""Taking a JSON object apart: each field is checked as it is taken, and what is left is unknown."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, Literal, Self, TypeVar

from msgspec import Struct
from msgspec.json import encode

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import Json
from streamfsm.core.limits import Limits
from streamfsm.core.notes import Loss
from streamfsm.core.provider_state import ProviderState, decode_blob
from streamfsm.core.text import quoted
from streamfsm.profiles import Profile
from streamfsm.request.decoding import check_depth, check_text_depth
from streamfsm.request.images import image_type, relabelled
from streamfsm.request.model import CachedTurns, Media, OwnSearch, Part, Passthrough, Text, WebTool
from streamfsm.request.notes import Notes

T = TypeVar("T")

_MOST_CHOICES = 128  # OpenAI's own limit
_TYPE_NAMES: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
    type(None): "null",
}


class ReadContext(Struct):
    """What all the objects of one body share."""

    dialect: str
    same_dialect: bool
    notes: Notes
    limits: Limits
    profile: Profile  # It is the model's own, once the model is known.
    issuer: str = ""
    stateful_upstream: bool = False  # The client's state is with the provider, which speaks its dialect.
    takes_marks: bool = False
    own_search: OwnSearch | None = None
    history_goes_on: bool = False  # The items being read are followed by others, a user's among them.
    # What was found.
    has_images: bool = False
    has_media: bool = False  # Of any kind, across dialects.
    has_marks: bool = False
    search: WebTool | None = None  # For a reader whose tools are read apart from the request.
    passed: Json | None = None  # The body's fields that are among the profile's `extra_fields`.
    running: set[str] | None = None  # The ids of calls that the provider lets stay open over turns.
    lost_tools: list[str] = []  # The kinds of hosted tool that the upstream cannot be given.

    @property
    def keeps_forms(self) -> bool:
        """Whether the upstream has even the newer forms of the client's dialect."""
        return self.same_dialect and self.profile.newer_forms

    def add_found(self, other: CachedTurns) -> None:
        self.has_images |= other.has_images
        self.has_media |= other.has_media
        self.has_marks |= other.has_marks

    def keep_running(self, call_id: str) -> None:
        self.running = self.running or set()
        self.running.add(call_id)


def item_paths(key: str, first: int, count: int) -> list[str]:
    """Those of a history's items. Writing them for every request would be a fifth of reading them."""
    paths = _first_paths(key)[first : first + count]
    if len(paths) < count:
        paths += [f"{key}[{index}]" for index in range(first + len(paths), first + count)]
    return paths


@cache
def _first_paths(key: str) -> list[str]:
    return [f"{key}[{index}]" for index in range(2048)]


def wrong_type(path: str, expected: str, value: Any) -> ApiError:
    return ApiError(path, f"Expected {expected}, got {_TYPE_NAMES[type(value)]}.")


class Fields:
    """A null counts as an absent field throughout."""

    __slots__ = ("context", "data", "path")

    def __init__(self, value: Any, path: str, context: ReadContext) -> None:
        if type(value) is not dict:
            raise wrong_type(path, "an object", value)
        self.data: Json = value
        self.path = path
        self.context = context

    def at(self, key: str) -> str:
        if not key.isidentifier() or len(key) > 80:
            return f"{self.path}[{quoted(key)}]"
        return f"{self.path}.{key}" if self.path else key

    def holds(self, key: str, kind: type) -> bool:
        return type(self.data.get(key)) is kind

    def get(self, key: str, kind: type[T]) -> T | None:
        value: Any = self.data.pop(key, None)
        if type(value) is kind or value is None or (kind is float and type(value) is int):
            return value  # type: ignore[return-value]
        if kind is int and type(value) is float and value.is_integer():
            return int(value)  # type: ignore[return-value]
        raise wrong_type(self.at(key), _TYPE_NAMES[kind], value)

    def need(self, key: str, kind: type[T]) -> T:
        value: T | None = self.data.get(key)
        if type(value) is kind:
            del self.data[key]
        elif (value := self.get(key, kind)) is None:
            raise ApiError(self.at(key), "This field is required.")
        return value

    def one_of(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.need(key, str) if default is None else self.get(key, str) or default
        if value not in choices:
            raise ApiError(self.at(key), f"Expected one of {', '.join(choices)}, got {quoted(value)}.")
        return value

    def strings(self, key: str) -> list[str] | None:
        values = self.get(key, list)
        for index, value in enumerate(values or ()):
            if type(value) is not str:
                raise wrong_type(f"{self.at(key)}[{index}]", "a string", value)
        return values

    def free(self, key: str) -> Any:
        """A value of any shape, such as a call's arguments."""
        if (value := self.data.pop(key, None)) is not None:
            check_depth(value, self.at(key), self.context.limits)
        return value

    def check_depth(self, key: str) -> None:
        check_depth(self.data.get(key), self.at(key), self.context.limits)

    def child(self, key: str) -> Self:
        """An inner object, empty if absent. It is a copy, so a snapshot of this one stays whole."""
        return type(self)(dict(self.get(key, dict) or ()), self.at(key), self.context)

    def each(self, key: str) -> Iterator[Self]:
        if key not in self.data:
            return
        path, context, cls = self.at(key), self.context, type(self)
        for index, value in enumerate(self.get(key, list) or ()):
            yield cls(dict(value) if type(value) is dict else value, f"{path}[{index}]", context)

    def snapshot(self) -> Json | None:
        """All that has not been taken yet, if the upstream speaks this dialect."""
        return self.whole() if self.context.same_dialect else None

    def whole(self) -> Json:
        check_depth(self.data, self.path, self.context.limits)
        return dict(self.data)

    def rest(self, bookkeeping: Collection[str] = ()) -> Json | None:
        """The fields that nobody took: kept for the same dialect, else noted, bar those with no meaning."""
        if not self.data:
            return None
        if self.context.same_dialect:
            return self.snapshot()
        for key, value in self.data.items():
            if not self.path and key in self.context.profile.extra_fields:
                self.context.passed = (self.context.passed or {}) | {key: value}
            elif key not in bookkeeping and value not in (None, [], {}):
                self.context.notes.add(self.at(key), "unknown_field", "The upstream has no such field.")
        return None

    def rest_with(self, key: str, inner: "Fields", bookkeeping: Collection[str] = ()) -> Json | None:
        """`rest`, with that of the object that was taken from under `key`."""
        own, nested = self.rest(bookkeeping), inner.rest()
        return (own or {}) | {key: nested} if nested else own

    def discard(self, bookkeeping: Collection[str] = ()) -> None:
        """Like `rest`, for an object that is rebuilt even for the same dialect."""
        for key in self.rest(bookkeeping) or ():
            if key not in bookkeeping:
                self.context.notes.add(self.at(key), "unknown_field", "This field is not passed on.")

    def lose(self, code: Loss, message: str, key: str | None = None) -> None:
        """Note a loss that an upstream of the same dialect is spared."""
        if not self.context.same_dialect:
            self.context.notes.add(self.path if key is None else self.at(key), code, message)

    def lose_tool(self, kind: str, key: str | None = None) -> None:
        """Note a hosted tool, which only an upstream of the same dialect can be given."""
        self.lose("hosted_tool", f"The upstream has no {quoted(kind)} tool.", key)
        if not self.context.same_dialect:
            self.context.lost_tools.append(kind)

    def stored_file(self, kind: Literal["file", "image"]) -> Part:
        """A file that only the client's own provider can look up. Any other model is told of the gap."""
        return next(iter(self.untranslatable("a stored file")), Text(f"[{kind} omitted]"))

    def choice_count(self, key: str) -> int:
        """Take the number of answers that is asked for."""
        count = self.get(key, int) or 1
        if count > 1 and not self.context.same_dialect:
            raise ApiError(
                self.at(key), "Only an upstream of the client's own dialect can give several answers."
            )
        if not 1 <= count <= _MOST_CHOICES:
            raise ApiError(self.at(key), f"Expected a number from 1 to {_MOST_CHOICES}.")
        return count

    def refuse_audio(self, key: str) -> None:
        """Refuse a list of output modalities with audio, which would be billed and then thrown away."""
        wanted = self.data.get(key)
        if (
            not self.context.same_dialect
            and type(wanted) is list
            and "audio" in [str(m).lower() for m in wanted]
        ):
            raise ApiError(
                self.at(key), "Only an upstream of the client's own dialect can answer with audio."
            )

    def untranslatable(self, what: str, by_assistant: bool = False) -> list[Passthrough]:
        """This object for the same dialect, or nothing and a note. Call it before taking any field."""
        self.lose("dropped", f"The upstream has no form for {what}.")
        value = self.snapshot()
        return [] if value is None else [Passthrough(value, by_assistant)]

    def states(self, blob: str | None, own: Json) -> list[ProviderState]:
        """The provider state in an opaque field: a blob of ours, or else `own`, this dialect's."""
        if not blob:
            return []
        states = decode_blob(blob)
        if states is None:
            return [ProviderState(self.context.dialect, own)]
        check_depth([state.data for state in states], self.path, self.context.limits)
        # With no dialect, another provider's state is passed over like another vendor's.
        wanted = ("", self.context.issuer)
        return [
            state if state.issuer in wanted else ProviderState("", state.data, state.text) for state in states
        ]

    def free_text(self, key: str) -> str:
        """A value of any shape as JSON text, or an empty object if there is none."""
        text = encode(self.data.pop(key, None) or {})
        if len(text) > 2 * self.context.limits.max_depth:
            check_text_depth(text, self.at(key), self.context.limits)
        return text.decode()

    def cache_mark(self) -> Json | None:
        """Take a mark in either spelling. It is kept only for an upstream that has a use for it."""
        mark = self.data.pop("cache_control", None)
        if not self.context.same_dialect and self.data.pop("prompt_cache_breakpoint", None):
            mark = mark or {"type": "ephemeral"}
        if type(mark) is not dict or not self.context.takes_marks:
            return None
        check_depth(mark, self.path, self.context.limits)
        self.context.has_marks = True
        return mark

    def loose_output(self, key: str) -> None:
        """A tool's result that is bare JSON, not text or parts, becomes its text."""
        value = self.data.get(key)
        if value is None or type(value) is str or (type(value) is list and all(map(_is_part, value))):
            return
        self.data[key] = encode(self.free(key)).decode()
        self.context.notes.add(self.at(key), "bad_result", "A result that is not text is sent as its JSON.")

    def admit(self, media: Media) -> Part:
        """Media as the upstream can take it: an image under its true type, or words in its place."""
        self.context.has_media = True
        if media.is_image and media.url.startswith("data:") and media.url.endswith(";base64,"):
            return self._empty_image()
        if media.url.startswith("data:") and (url := relabelled(media.url)) != media.url:
            media.url, media.mime = url, url[5 : url.index(";")]
            self._note_relabelled()
        return (media.is_image and self.omitted_image()) or media

    def omitted_image(self) -> Text | None:
        """For an object that is an image: its stand-in, if the upstream takes none."""
        self.context.has_images = True
        if self.context.same_dialect and _is_empty_image(self.data):
            return self._empty_image()
        if self.context.profile.images:
            return None
        self.context.notes.add(self.path, "image_dropped", "The upstream does not accept this image.")
        return Text("[image omitted]")

    def relabel(self, holder: Any, data_key: str, type_key: str | None = None) -> None:
        """Correct the type of an image that passes as it came: a `data:` URL, or base64 and its type."""
        if type(holder) is not dict or type(data := holder.get(data_key)) is not str:
            return
        key, value = (type_key, image_type(data)) if type_key else (data_key, relabelled(data))
        if value and holder.get(key) != value:
            holder[key] = value
            self._note_relabelled()

    def _empty_image(self) -> Text:
        self.context.notes.add(self.path, "dropped", "An image with no bytes would be refused.")
        return Text("[image omitted]")

    def _note_relabelled(self) -> None:
        self.context.notes.add(self.path, "image_type", "An image was given the type that its bytes show.")


def _is_empty_image(part: Json) -> bool:
    """For an image that is still as its own dialect spells it."""
    url, source = part.get("image_url"), part.get("source") or part.get("inlineData")
    return (type(url) is str and url.endswith(";base64,")) or (
        type(source) is dict and source.get("data") == ""
    )


def _is_part(value: Any) -> bool:
    return type(value) is dict and type(value.get("type")) is str
