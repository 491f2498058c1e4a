"""What a public table says of each provider's models. `build_support/make_catalog.py` writes our extract."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec


class _Catalog(msgspec.Struct):
    """The file, with each provider's models left as JSON until they are asked for."""

    providers: dict[str, msgspec.Raw]


@cache
def models_of(provider: str) -> dict[str, dict[str, Any]]:
    catalog = msgspec.json.decode(Path(__file__).with_name("catalog.json").read_bytes(), type=_Catalog)
    return msgspec.json.decode(catalog.providers.get(provider, b"{}"), type=dict[str, dict[str, Any]])


def facts_of(provider: str, model: str) -> dict[str, Any]:
    """The profile's fields that the table has for a model, whose name is in lower case."""
    return {name: value for name, value in models_of(provider).get(model, {}).items() if name != "flags"}
