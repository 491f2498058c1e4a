"""One folder a dialect, each gathered in a `Dialect` record, so that no pair needs code of its own."""

from streamfsm.dialects import anthropic, chat, gemini, responses
from streamfsm.dialects.dialect import Dialect

DIALECTS: dict[str, Dialect] = {folder.name: folder for folder in (
    chat.DIALECT,
    responses.DIALECT,
    anthropic.DIALECT,
    gemini.DIALECT,
)}  # fmt: skip


def find_dialect(name: str) -> Dialect:
    try:
        return DIALECTS[name]
    except KeyError:
        raise ValueError(f"unknown dialect {name!r}: choose from {', '.join(DIALECTS)}") from None
