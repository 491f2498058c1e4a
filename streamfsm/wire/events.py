"""A translator's output as objects, for embedders that do not want bytes."""

from typing import Any, NamedTuple

import msgspec

from streamfsm.wire.sse import Framer, parse_frame


class Event(NamedTuple):
    """One event of a client's stream.

    `type` is empty in the dialects that do not name their events, and "[DONE]" for Chat's end marker.
    """

    type: str
    data: dict[str, Any]


def parse_events(frames: bytes) -> list[Event]:
    """The events in whole frames, such as any `Translator` method returns."""
    return [
        Event("[DONE]", {}) if data == b"[DONE]" else Event(name.decode(), msgspec.json.decode(data))
        for name, data in map(parse_frame, Framer().feed(frames))
        if data
    ]
