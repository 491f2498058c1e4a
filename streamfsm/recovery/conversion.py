"""The slow step of an attempt, as a value that can run in a thread or another process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from streamfsm.core.names import DialectName
from streamfsm.dialects.reading import Body
from streamfsm.exchange import Exchange, RequestError
from streamfsm.recovery.target import Target


class Converted(Struct):
    """A conversion's result. It has no exchange if every target was passed over."""

    refusals: list[RequestError]  # of the targets that cannot be sent the request at all
    exchange: Exchange | None = None
    content: bytes = b""
    choice: int = 0  # The target's place among those that were given.
    unmet_need: str = ""  # What an earlier target could not take, if that is why this one was chosen.


class _Shortfall(NamedTuple):
    """What a target cannot take of a request, worst first."""

    size: bool
    image: bool
    search: bool

    @classmethod
    def of(cls, exchange: Exchange) -> "_Shortfall":
        window = exchange.profile.context_window
        return cls(
            window is not None and exchange.context.prompt_tokens > window,
            any(note.code == "image_dropped" for note in exchange.notes),
            exchange.search is not None and exchange.search.is_needed,
        )


class Conversion(Struct):
    """Converts a request for the first of some targets that can take all of it, or else the most."""

    convert: Callable[..., Exchange]
    body: Body
    client: DialectName
    targets: Sequence[Target]
    retry: Mapping[str, Any] = {}  # The options of `convert_request` that tell of earlier attempts.

    def __call__(self) -> Converted:
        refusals: list[RequestError] = []
        best: tuple[_Shortfall, int, Exchange] | None = None
        unmet_need = ""
        for number, target in enumerate(self.targets):
            if number and target.deployment == self.targets[number - 1].deployment:  # only the key differs
                continue
            try:
                exchange = self._exchange(target)
            except RequestError as error:
                refusals.append(error)
                continue
            if best is None and number == len(self.targets) - 1:  # There is nothing to compare it with.
                return Converted(refusals, exchange, _encoded(exchange, target), number)
            shortfall = _Shortfall.of(exchange)
            if best is None or shortfall < best[0]:
                if best is not None:
                    lacks = zip(shortfall._fields, best[0], shortfall, strict=True)
                    unmet_need = next(need for need, before, now in lacks if before and not now)
                best = shortfall, number, exchange
            if not any(shortfall):
                break
        if best is None:
            return Converted(refusals)
        _, number, exchange = best
        return Converted(refusals, exchange, _encoded(exchange, self.targets[number]), number, unmet_need)

    def _exchange(self, target: Target) -> Exchange:
        options = dict(self.retry)
        if target.model:
            options["model"] = target.model
        if target.name:
            options["issuer"] = target.name
        if target.keeps_state:
            options["stateful_upstream"] = True
        return self.convert(
            self.body,
            client=self.client,
            upstream=target.dialect if target.profile.has_one_dialect else target.stated_dialect,
            profile=target.profile,
            raw_results=True,
            **options,
        )


def _encoded(exchange: Exchange, target: Target) -> bytes:
    for name, value in target.body_fields.items():
        if value is None:
            exchange.body.pop(name, None)
        else:
            exchange.body[name] = value
    return msgspec.json.encode(exchange.take_body())
