"""The slow step of an attempt, as a value that can run in a thread or another process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from streamfsm.core.names import DialectName
from streamfsm.exchange import Body, Exchange, RequestError
from streamfsm.recovery.target import Target


class Converted(Struct):
    """A conversion's result. It has no exchange if every target was passed over."""

    refusals: list[RequestError]  # one for each target that was passed over
    exchange: Exchange | None = None
    content: bytes = b""


class Conversion(Struct):
    """Converts a request for the first of some targets that can take it."""

    convert: Callable[..., Exchange]
    body: Body
    client: DialectName
    targets: Sequence[Target]
    retry: Mapping[str, Any] = {}  # The options of `convert_request` that tell of earlier attempts.

    def __call__(self) -> Converted:
        refusals: list[RequestError] = []
        for number, target in enumerate(self.targets):
            if number and target.deployment == self.targets[number - 1].deployment:  # only the key differs
                refusals.append(refusals[-1])
                continue
            try:
                exchange = self._exchange(target)
            except RequestError as error:
                refusals.append(error)
                continue
            for name, value in target.body_fields.items():
                if value is None:
                    exchange.body.pop(name, None)
                else:
                    exchange.body[name] = value
            return Converted(refusals, exchange, msgspec.json.encode(exchange.take_body()))
        return Converted(refusals)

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
