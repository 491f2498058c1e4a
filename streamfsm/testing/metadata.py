"""NAME.meta.json: what is known of a recording besides its bytes. A recording needs none."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.names import DialectName
from streamfsm.profiles import Profile
from streamfsm.profiles.profile import FIELDS
from streamfsm.testing.recordings import RecordingError

VERSION = 1
SUFFIX = ".meta.json"

# These say where a provider is and what is sent to it, which may be private and is of no use to a replay.
_NOT_KEPT = ("url", "key_env", "key_header", "sources")


class Metadata(Struct, omit_defaults=True):
    """The circumstances of one recorded attempt."""

    version: int
    upstream: DialectName | None = None
    client: DialectName | None = None  # That of NAME.request.json, if a proxy recorded it.
    model: str = ""
    issuer: str = ""
    max_tokens: int = 0
    profile: dict[str, Any] = {}  # The fields that differ from the default profile's.
    options: dict[str, str | bool] = {}  # The proxy's, for `Translator` and `convert_request`.
    times: list[float] = []  # The seconds from the request to each `data:` line.

    def encoded(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def profile_fields(profile: Profile) -> dict[str, Any]:
    default = Profile()
    return {
        name: msgspec.to_builtins(value)
        for name in FIELDS
        if name not in _NOT_KEPT and (value := getattr(profile, name)) != getattr(default, name)
    }


def recorded_profile(metadata: Metadata) -> Profile:
    """A field that this version does not know is passed over, so that a newer recording still plays."""
    try:
        return Profile().updated({name: value for name, value in metadata.profile.items() if name in FIELDS})
    except ValueError as error:
        raise RecordingError(f"its {SUFFIX} has a bad profile: {error}") from None


def read_metadata(recording: Path) -> Metadata:
    """The metadata beside that recording, or an empty one."""
    if not (recording.is_file() and (path := recording.with_suffix(SUFFIX)).is_file()):
        return Metadata(VERSION)
    try:
        metadata = msgspec.json.decode(path.read_text("utf-8-sig"), type=Metadata)
    except JSON_ERRORS as error:
        raise RecordingError(f"{path.name} beside it is damaged: {error}") from None
    if metadata.version != VERSION:
        raise RecordingError(f"{path.name} has version {metadata.version}, which needs a newer streamfsm")
    return metadata
