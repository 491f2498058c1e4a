"""The record of what a translation dropped or changed."""

from typing import NamedTuple

NoteCode = str


class Note(NamedTuple):
    """One thing dropped or changed: where it was, a stable code, and a sentence for people."""

    path: str
    code: NoteCode
    message: str
