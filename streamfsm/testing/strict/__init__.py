"""What the strictest endpoints of each dialect refuse. It shares no code with the converter."""

from collections.abc import Collection
from typing import Any

from streamfsm.testing.strict import chat, histories
from streamfsm.testing.strict.shapes import Rejected, require

__all__ = ["Rejected", "check_request"]

_RULES = {
    "chat": chat.check,
    "responses": histories.check_responses,
    "anthropic": histories.check_anthropic,
    "gemini": histories.check_gemini,
}


def check_request(body: Any, dialect: str = "chat", *, allow: Collection[str] = ()) -> None:
    """Raise `Rejected`, which names the field, unless a strict endpoint takes `body`.

    Fields with a name in `allow` are not looked at, wherever they stand.
    """
    if dialect not in _RULES:
        raise ValueError(f"unknown dialect {dialect!r}: choose from {', '.join(_RULES)}")
    require(isinstance(body, dict), "body", "expected a JSON object")
    _RULES[dialect](_without(body, allow) if allow else body)


def _without(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(member, names) for key, member in value.items() if key not in names}
    return [_without(item, names) for item in value] if isinstance(value, list) else value
