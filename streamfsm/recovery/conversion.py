"""The slow step of an attempt, as a value that can run in a thread or another process."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from streamfsm.exchange import Body, Exchange, RequestError
from streamfsm.recovery.target import Target


class Converted(Struct):
    refusals: list[RequestError]  # one for each target that was passed over
    exchange: Exchange | None = None
    content: bytes = b""


class Conversion(Struct):
    """Converts a request for the first of some targets that can take it."""

    convert: Callable[..., Exchange]
    body: Body
    client: str
    targets: Sequence[Target]
    said: str = ""

    def __call__(self) -> Converted:
        refusals: list[RequestError] = []
        for number, target in enumerate(self.targets):
            if number and target.place == self.targets[number - 1].place:  # only the key differs
                refusals.append(refusals[-1])
                continue
            try:
                exchange = self._exchange(target)
            except RequestError as error:
                refusals.append(error)
                continue
            body, exchange.body = exchange.body, {}  # or it would live as long as the stream
            for name, value in target.body_fields.items():
                if value is None:
                    body.pop(name, None)
                else:
                    body[name] = value
            return Converted(refusals, exchange, msgspec.json.encode(body))
        return Converted(refusals)

    def _exchange(self, target: Target) -> Exchange:
        options: dict[str, Any] = {"model": target.model} if target.model else {}
        if target.name:
            options["issuer"] = target.name
        if self.said:
            options["continuing"] = self.said
        return self.convert(
            self.body,
            client=self.client,
            upstream=target.dialect,
            profile=target.profile,
            raw_results=True,
            **options,
        )
