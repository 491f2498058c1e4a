"""One request with its history filled in, from then until its response is saved."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw
from msgspec.json import encode

from streamfsm.core.failure import Failure
from streamfsm.core.jsontext import Json
from streamfsm.exchange import RequestError
from streamfsm.state.copying import GAP, around, concatenate
from streamfsm.state.frames import Amender
from streamfsm.state.items import join, remembered
from streamfsm.state.local import ChainLink, LocalChains
from streamfsm.state.repository import History, Increment, ResponseRepository
from streamfsm.state.summary import Compaction
from streamfsm.state.threads import by_size, in_thread

T = TypeVar("T")


class SavePlan(NamedTuple):
    """Where a response goes, and what it adds to."""

    repository: ResponseRepository | None = None
    blocks: bool = False
    stores: bool = False
    is_required: bool = False  # else a failure to store it only turns `store` false
    history: History | None = None
    input: bytes = b"[]"
    chains: LocalChains | None = None
    link: ChainLink | None = None  # the parent, if it is in `chains`
    is_warm_up: bool = False


class Resolved:
    """Convert `body` and ask the model, and pass the answer through `feed`, or `finish` if it is whole.

    Those two save the response, and so may wait for the store. `afeed` and `afinish` wait in a thread.
    """

    def __init__(
        self,
        fields: Json,
        history: bytes,
        *,
        stream: bool,
        echo: Json,
        settings: Json,
        keeping: SavePlan,
        compaction: Compaction | None = None,
        asks_model: bool = True,
        is_compact_route: bool = False,
    ) -> None:
        self.stream = stream
        self.asks_model = asks_model  # if not, `conclude` gives the whole answer
        self.status: str | None = None  # the response's, once it has ended
        self.store_error: RequestError | None = None
        self._fields = fields
        self._history = history
        self.size = len(history)  # by which to judge how long `body` takes
        self._settings = settings
        self._keeping = keeping
        self._compaction = compaction
        self._is_compact_route = is_compact_route
        self._amender = Amender(echo)
        self._unsent = b""
        self.is_interrupted = False

    @property
    def body(self) -> bytes:
        """A request that needs no state, for `convert_request`."""
        return concatenate(around(self._fields | {"input": GAP}, self._history))

    @property
    def response_id(self) -> str | None:
        """Known from the first frame."""
        return (self._amender.response and self._amender.response["id"]) or None

    def summary_request(self) -> bytes | None:
        """While a compaction needs one: a streaming request to answer, and to give to `take_summary`."""
        compaction = self._compaction
        if compaction is None:
            return None
        if request := compaction.request():
            return request
        item = compaction.item()
        if self._is_compact_route:
            self._history = encode([*compaction.kept(), item])
        else:
            self._history = encode([item])
        self._unsent += self._amender.open(self._settings) if self._amender.response is None else b""
        self._unsent += self._amender.lead_with(item, compaction.usage)
        self._compaction = None
        return None

    def take_summary(self, status: int, answer: bytes, headers: Mapping[str, str] | None = None) -> None:
        """The HTTP status and all bytes of the Responses answer. A bad one raises `RequestError`."""
        if self._compaction is not None:
            self._compaction.take(status, answer, headers or {})

    def keepalive(self) -> bytes:
        """Frames for a client that waits for a summary. After them, report any error through `abort`."""
        return self._release(self._amender.open(self._settings))

    def feed(self, frames: bytes) -> bytes:
        """Whole Responses frames in, and those for the client out."""
        frames, response = self._take(frames)
        return frames if response is None else self._end(frames, response)

    async def afeed(self, frames: bytes) -> bytes:
        frames, response = self._take(frames)
        return frames if response is None else await self._wait(partial(self._end, frames, response))

    def finish(self, response: Mapping[str, Any] | bytes) -> bytes:
        """A whole response in, and the client's JSON out. It raises `RequestError` if saving fails."""
        amended = self._amender.amend(response if isinstance(response, bytes) else encode(response))
        self.status = amended["status"]
        self._save(amended)
        return encode(amended)

    async def afinish(self, response: Mapping[str, Any] | bytes) -> bytes:
        return await self._wait(partial(self.finish, response))

    def conclude(self) -> bytes:
        """The rest of an answer that the model has no part in, or no further part: frames, or JSON."""
        if self._amender.response is None:
            self._unsent += self._amender.open(self._settings)
        if self.is_interrupted:
            response = self._amender.ending("incomplete", incomplete_details={"reason": "interrupted"})
        else:
            response = self._amender.ending("completed")
        self.status = response["status"]
        if self._is_compact_route:
            fields = {"id": response["id"], "object": "response.compaction", "created_at": int(time.time())}
            return encode(fields | {"output": Raw(self._history), "usage": response["usage"]})
        if self.stream:
            return self._end(self._release(b""), response)
        self._save(response)
        return encode(response)

    async def aconclude(self) -> bytes:
        return await self._wait(self.conclude)

    def interrupt(self) -> bool:
        """Ignore the model from now on, unless it has ended. `conclude` then gives the last frame."""
        self.is_interrupted = self.status is None
        return self.is_interrupted

    def abort(self, failure: Failure) -> bytes:
        """The last frames of a stream that began with `keepalive`, and cannot go on."""
        self.status = "failed"
        return self._amender.fail(self._release(b""), self._amender.ending("failed"), failure)

    def _take(self, frames: bytes) -> tuple[bytes, Json | None]:
        if self.status or self.is_interrupted:
            return b"", None
        frames, response = self._amender.take(frames)
        if response is not None:
            self.status = response["status"]
        return self._release(frames), response

    def _release(self, frames: bytes) -> bytes:
        if self._unsent:
            frames, self._unsent = self._unsent + frames, b""
        return frames

    def _end(self, held: bytes, response: Json) -> bytes:
        try:
            self._save(response)
        except RequestError as error:
            self.status = "failed"
            return self._amender.fail(held, response, error.failure)
        return held + self._amender.end(response)

    def _save(self, response: Json) -> None:
        keeping, history = self._keeping, self._keeping.history or History()
        own = [Raw(keeping.input), Raw(encode(remembered(response)))]
        appends = history.conversation is not None and response["status"] != "failed"
        is_stored = False
        if keeping.repository is not None and (keeping.stores or appends):
            # A parent that lives only in a socket cannot be referred to, so its history is copied.
            given = Raw(join([*history.arrays, own[0]])) if keeping.link else own[0]
            increment = Increment(given, own[1], is_warm_up=keeping.is_warm_up)
            try:
                keeping.repository.save(response if keeping.stores else None, increment, history, appends)
                is_stored = keeping.stores
            except RequestError as error:
                self.store_error = error
                if keeping.is_required:
                    raise
                response["store"] = False
        if keeping.chains is not None and not is_stored and response["status"] != "failed":
            arrays = own if keeping.link else [*history.arrays, *own]
            keeping.chains.keep(response["id"], keeping.link, arrays, keeping.is_warm_up)

    async def _wait(self, work: Callable[[], T]) -> T:
        keeping = self._keeping
        writes = keeping.stores or (keeping.history is not None and keeping.history.conversation is not None)
        return await in_thread(work) if keeping.blocks and writes else await by_size(work, len(keeping.input))
