"""What all of one gateway's calls share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from streamfsm.core.limits import Limits
from streamfsm.filters.custom import Filter
from streamfsm.gateway.budget import BodyBudget
from streamfsm.gateway.routing import Router

if TYPE_CHECKING:
    from streamfsm.state import Store


class Options(Struct, kw_only=True):
    """A gateway's settings, checked and sorted by who takes them."""

    router: Router
    budget: BodyBudget
    limits: Limits
    attempts: int | None
    filters: Callable[[], Iterable[Filter]] | None
    conversion: dict[str, Any]  # These are for `convert_request`.
    translation: dict[str, Any]  # These are for `Translator`.
    store: "Store | None"
    resolves_state: bool = True  # If not, a request's state is left to its provider.
