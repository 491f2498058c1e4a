"""A summary of a history, riding in a `compaction` item's `encrypted_content` so that nothing need be stored.

A blob is base64 of b"sfsmc1:" and a JSON `Digest`. Clients keep blobs in their histories, so version 1
must stay readable for good.
"""

from base64 import b64decode, b64encode
from typing import Any

import msgspec

_FAMILY = b"sfsmc"
_VERSION = _FAMILY + b"1:"
_PREFIX = b64encode(_FAMILY).decode()[:6]  # the characters that the version does not touch

SUMMARY_HEADING = (
    "The earlier part of this conversation was replaced by the summary below, to save space. "
    "Treat it as your own memory, and go on from where it ends without redoing finished work.\n\n"
)


class Digest(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a compaction item holds: the summary, and the messages that are kept whole."""

    summary: str
    # A digest that stands alone replaces all that precedes it, so it carries what must stay word for word.
    stands_alone: bool = False
    standing: list[Any] = []  # system messages and tools, for a client that dropped its own
    before: list[Any] = []
    after: list[Any] = []


def encode_digest(digest: Digest) -> str:
    return b64encode(_VERSION + msgspec.json.encode(digest)).decode()


def expand(items: list[Any]) -> list[tuple[int, Any]]:
    """Responses input items, each with its index, with our `compaction` items made plain.

    Another vendor's are left in place. A blob of ours that cannot be read raises ValueError.
    """
    digests = {index: digest for index, item in enumerate(items) if (digest := digest_of(item))}
    last = max(digests, default=0)
    start = max((index for index, digest in digests.items() if digest.stands_alone), default=0)
    expanded = [(index, item) for index, item in enumerate(items[:start]) if is_standing(item)]
    for index, item in enumerate(items[start:], start):
        if digest := digests.get(index):
            standing = [] if expanded else digest.standing
            summary = {"type": "message", "role": "user", "content": SUMMARY_HEADING + digest.summary}
            expanded += [(index, each) for each in (*standing, *digest.before, summary, *digest.after)]
        elif index >= last or not is_summarised(item):
            expanded.append((index, item))
    return expanded


def is_standing(item: Any) -> bool:
    """Whether an item gives instructions or tools, which no summary can stand for."""
    return isinstance(item, dict) and (
        item.get("role") in ("system", "developer") or item.get("type") == "additional_tools"
    )


def is_summarised(item: Any) -> bool:
    """The model's own turns and its tools' results. What a client keeps of the rest, it means to keep."""
    if not isinstance(item, dict):
        return False
    return item.get("role") == "assistant" or str(item.get("type")).endswith(
        ("reasoning", "_call", "_output")
    )


def digest_of(item: Any) -> Digest | None:
    """What a compaction item of ours holds. One that cannot be read raises ValueError."""
    if not isinstance(item, dict) or item.get("type") not in ("compaction", "compaction_summary"):
        return None
    blob = item.get("encrypted_content")
    if not isinstance(blob, str) or not blob.startswith(_PREFIX):
        return None
    try:
        raw = b64decode(blob, validate=True)
        if raw.startswith(_VERSION):
            return msgspec.json.decode(raw[len(_VERSION) :], type=Digest)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise ValueError("A compaction item is damaged, so the history that it held is lost.") from None
    raise ValueError("A compaction item was written by a later version of streamfsm.")
