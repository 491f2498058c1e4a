"""What all of one gateway's calls share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from streamfsm.core.limits import Limits
from streamfsm.filters.custom import Filter
from streamfsm.gateway.budget import BodyBudget
from streamfsm.gateway.routing import Router
from streamfsm.prefix_cache import PrefixCache
from streamfsm.translator.translator import StreamOptions

if TYPE_CHECKING:
    from streamfsm.state import Store


class AnswerOptions(StreamOptions, total=False):
    """The options that a gateway passes on to `Translator` and to `convert_request`."""

    strict: bool
    reset_tool_choice: bool
    cache_prompt: bool


class GatewayOptions(AnswerOptions, total=False):
    """Those of `Gateway` that it does not name itself."""

    calls: Literal["held", "streamed"]


class TransportOptions(AnswerOptions, total=False):
    """Those of `Gateway` that a transport takes and does not name itself."""

    prefix_cache: int
    limits: Limits


class MiddlewareOptions(GatewayOptions, total=False):
    """Those of `Gateway` that a middleware takes and does not name itself."""

    model: str | None
    key: str | None
    attempts: int | None
    filters: Callable[[], Iterable[Filter]] | None
    store: "Store | None"
    keepalive: float
    idle_timeout: float
    answer_timeout: float
    prefix_cache: int
    limits: Limits


class Options(Struct, kw_only=True):
    """A gateway's settings, checked and sorted by who takes them."""

    router: Router
    budget: BodyBudget
    prefixes: PrefixCache
    limits: Limits
    attempts: int | None
    filters: Callable[[], Iterable[Filter]] | None
    conversion: dict[str, Any]  # These are for `convert_request`.
    translation: dict[str, Any]  # These are for `Translator`.
    store: "Store | None"
    resolves_state: bool = True  # If not, a request's state is left to its provider.
