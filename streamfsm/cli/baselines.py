"""The files by which `bench` and `check` judge a run against an earlier one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from streamfsm.cli.common import Unreadable
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.text import printable

T = TypeVar("T")


def baseline_options(command: Callable[..., None]) -> Callable[..., None]:
    path = click.Path(dir_okay=False, path_type=Path)
    command = click.option("--update", is_flag=True, help="Write this run's result as the baseline.")(command)
    return click.option("--baseline", type=path, help="Fail only for what is worse than in this file.")(
        command
    )


def read_baseline(path: Path | None, update: bool, kind: type[T]) -> T | None:
    """None if there is nothing to judge by. A missing file is an error, or CI would pass without a check."""
    if update and path is None:
        raise click.UsageError("--update needs --baseline FILE.")
    if path is None or update:
        return None
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except (OSError, *JSON_ERRORS) as error:
        raise Unreadable(
            printable(f"The baseline {path} can't be read: {error}. --update writes it.")
        ) from None


def write_baseline(path: Path, baseline: Any) -> None:
    """A full disk leaves the old file as it was."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(as_json(baseline))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
