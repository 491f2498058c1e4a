"""One request with its history filled in, from then until its response is saved."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.json import encode

from streamfsm.core.context import Context
from streamfsm.core.failure import Failure
from streamfsm.core.jobs import Run
from streamfsm.core.jsontext import Json
from streamfsm.core.limits import Limits
from streamfsm.core.upstream_errors import read_error
from streamfsm.exchange import Exchange, RequestError
from streamfsm.machine.outcome import Usage
from streamfsm.offload import offload
from streamfsm.state.copying import GAP, around, concatenate
from streamfsm.state.errors import PARENT_NOT_FOUND
from streamfsm.state.items import join
from streamfsm.state.local import ChainLink, LocalChains
from streamfsm.state.repository import History, Increment, ResponseRepository
from streamfsm.state.summary import Compaction
from streamfsm.translator import Translator
from streamfsm.translator.pipeline import PipelineState

_NO_OUTPUT = b'{"status":"completed","output":[]}'


class SavePlan(NamedTuple):
    """Where a response goes, and what it adds to."""

    repository: ResponseRepository | None
    blocks: bool  # The store may make its caller wait.
    stores: bool
    is_required: bool  # If not, a failure to store the response only turns `store` false.
    history: History
    input: bytes
    chains: LocalChains | None
    link: ChainLink | None  # The parent, if it is in `chains`.
    is_warm_up: bool

    @property
    def writes(self) -> bool:
        return self.stores or self.history.conversation is not None


class Resolved:
    """A request that needs no more state, and the means to save its response. `Resolver.resolve` makes one.

    Convert `body` and ask the model, and pass the answer through `feed`, or `finish` if it is whole. Those
    two save the response, and so may wait for the store. `afeed` and `afinish` wait in a thread.
    The gateway instead uses `take_body`, `open_translator`, `saving` and `ending`.
    """

    def __init__(
        self,
        fields: Json,
        items: bytes,
        *,
        stream: bool,
        has_history: bool,
        own_fields: Json,
        settings: Context,
        plan: SavePlan,
        limits: Limits,
        compaction: Compaction | None,
        asks_model: bool,
        is_compact_route: bool,
    ) -> None:
        self.stream = stream
        self.asks_model = asks_model  # If not, `conclude` gives the whole answer.
        self.is_compact_route = is_compact_route
        self.size = len(items)  # By this, a caller can judge how long `body` takes.
        # So many bytes are held until the response has been saved.
        self.held_bytes = len(plan.input) + (0 if plan.link else sum(map(len, plan.history.arrays)))
        self.has_history = has_history
        self.store_error: RequestError | None = None
        self._fields = fields
        self._items = items
        self._own_fields = own_fields
        self._settings = settings  # What a response repeats of its request, before an upstream is known.
        self._plan = plan
        self._limits = limits
        self._compaction = compaction
        self._compaction_item: bytes | None = None
        self._own_usage: Usage | None = None
        self._own_translator: Translator | None = None

    @property
    def body(self) -> bytes:
        """A request that needs no state, for `convert_request`."""
        return concatenate(around(self._fields | {"input": GAP}, self._items))

    def summary_request(self) -> bytes | None:
        """While a compaction needs one: a streaming request to answer, and to give to `take_summary`."""
        compaction = self._compaction
        if compaction is None:
            return None
        if request := compaction.request():
            return request
        item = compaction.item()
        self._items = encode([*compaction.kept(), item] if self.is_compact_route else [item])
        self._compaction_item, self._own_usage, self._compaction = encode(item), compaction.usage, None
        self.has_history = True
        return None

    def take_summary(self, status: int, answer: bytes, headers: Mapping[str, str] | None = None) -> None:
        """The HTTP status and all bytes of the Responses answer. A bad one raises `RequestError`."""
        if not 200 <= status < 300:
            return self.take_summary_from(None, read_error(answer, status, headers or {}))
        translator = Translator("responses", "responses", limits=self._limits)
        translator.feed(answer)
        translator.close()
        self.take_summary_from(translator, None)

    def feed(self, frames: bytes) -> bytes:
        """Responses frames in, and those for the client out."""
        translator, frames = self._retranslate(frames)
        return frames + self._save_now(translator)

    async def afeed(self, frames: bytes) -> bytes:
        translator, frames = self._retranslate(frames)
        return frames + await self._save_later(translator)

    def finish(self, response: Mapping[str, Any] | bytes) -> bytes:
        """A whole response in, and the client's JSON out. It raises `RequestError` if saving fails."""
        translator = self._following()
        translator.feed_response(response)
        self._save_now(translator)
        return self._whole(translator)

    async def afinish(self, response: Mapping[str, Any] | bytes) -> bytes:
        translator = self._following()
        translator.feed_response(response)
        await self._save_later(translator)
        return self._whole(translator)

    def conclude(self) -> bytes:
        """The whole answer to a request that asks no model: its frames, or its JSON."""
        translator = self.own_translator()
        frames = self.complete(translator) + self._save_now(translator)
        return frames if self.stream else self._whole(translator)

    async def aconclude(self) -> bytes:
        translator = self.own_translator()
        frames = self.complete(translator) + await self._save_later(translator)
        return frames if self.stream else self._whole(translator)

    # The rest is for the gateway, whose own translator writes the response that is stored.

    def take_body(self) -> bytes:
        """`body`, for the last time. The history would otherwise live as long as the stream."""
        body, self._fields, self._items = self.body, {}, b"[]"
        return body

    def close(self) -> None:
        """Let go of all that is large, since this object may stay in a cycle for a while."""
        self._fields, self._items, self._compaction = {}, b"[]", None
        self._plan = self._plan._replace(history=History(), input=b"[]", chains=None, link=None)

    def take_summary_from(self, translator: Translator | None, refusal: Failure | None) -> None:
        if self._compaction is not None:
            self._compaction.take(translator, refusal)

    def own_translator(self, **options: Any) -> Translator:
        """The translator of a response that begins before any upstream is asked for it."""
        if self._own_translator is None:
            options = {"limits": self._limits, "context": self._settings} | options
            self._own_translator = self._equip(Translator("responses", "responses", **options))
        return self._own_translator

    def open_translator(self, exchange: Exchange, **options: Any) -> Translator:
        """The translator for an upstream's answer to `body`."""
        if translator := self._own_translator:
            translator.pipeline.attach(exchange.upstream, exchange.context)
        else:
            translator = self._equip(exchange.translator(**options))
        return self._lead(translator)

    def complete(self, translator: Translator) -> bytes:
        """End a response that no model has a part in."""
        self._own_usage = self._own_usage or Usage()
        return self._lead(translator).feed_response(_NO_OUTPUT)

    def compacted(self, translator: Translator) -> Json:
        """The answer of `/responses/compact`."""
        response = translator.response()
        fields = {"id": response["id"], "object": "response.compaction", "created_at": int(time.time())}
        return fields | {"output": Raw(self._items), "usage": response["usage"]}

    def saving(self, translator: Translator) -> Run | None:
        """The job that saves the response, if its ending is waiting for that. `ending` comes after it."""
        outcome, writer, plan = translator.outcome, translator.pipeline.response.writer, self._plan
        if outcome is None or translator.pipeline.state is not PipelineState.SAVING:
            return None
        save = partial(
            self._save, plan, writer.response_id(), outcome.status == "failed", *writer.to_store(outcome)
        )
        return Run(save, len(plan.input), waits=plan.blocks and plan.writes, must_finish=True)

    def ending(self, translator: Translator) -> bytes:
        error = self._fatal_error()
        return translator.pipeline.saved(not self.store_error, error.failure if error else None)

    def _fatal_error(self) -> RequestError | None:
        """The client that deleted a response's parent still gets the answer, which says `store: false`."""
        error = self.store_error
        return error if error and self._plan.is_required and error.code != PARENT_NOT_FOUND else None

    def _equip(self, translator: Translator) -> Translator:
        translator.pipeline.output.own_fields = self._own_fields
        translator.pipeline.saves = self._plan.writes or self._plan.chains is not None
        return translator

    def _lead(self, translator: Translator) -> Translator:
        translator.pipeline.output.own_usage = self._own_usage
        if self._compaction_item:
            translator.pipeline.lead_with(self._compaction_item)
        return translator

    def _following(self) -> Translator:
        """A translator that follows the embedder's own, and keeps its ids."""
        if self._own_translator is None:
            context = Context(model=self._settings.model, echo=self._settings.echo, stateful_upstream=True)
            self._lead(self.own_translator(context=context))
        return self.own_translator()

    def _retranslate(self, frames: bytes) -> tuple[Translator, bytes]:
        translator = self._following()
        written = translator.feed(frames)
        is_keepalive = not written and frames.startswith(b"event: response.in_progress")
        return translator, translator.keepalive() if is_keepalive else written

    def _save_now(self, translator: Translator) -> bytes:
        if saving := self.saving(translator):
            saving.job()
        return self.ending(translator)

    async def _save_later(self, translator: Translator) -> bytes:
        if saving := self.saving(translator):
            await offload(saving)
        return self.ending(translator)

    def _whole(self, translator: Translator) -> bytes:
        if error := self._fatal_error():
            raise error
        return encode(self.compacted(translator) if self.is_compact_route else translator.response())

    def _save(
        self, plan: SavePlan, response_id: str, has_failed: bool, response: bytes, output: bytes
    ) -> None:
        history = plan.history
        own = [Raw(plan.input), Raw(output)]
        appends = history.conversation is not None and not has_failed
        if plan.repository is not None and (plan.stores or appends):
            # A parent that lives only in a socket cannot be referred to, so its history is copied.
            given = Raw(join([*history.arrays, own[0]])) if plan.link else own[0]
            increment = Increment(given, own[1], is_warm_up=plan.is_warm_up)
            try:
                plan.repository.save(
                    response_id, Raw(response) if plan.stores else None, increment, history, appends
                )
            except RequestError as error:
                self.store_error = error
        is_lost = self._fatal_error() is not None
        is_stored = plan.stores and self.store_error is None
        if plan.chains is not None and not (is_stored or is_lost or has_failed):
            parent = None if history.is_compacted else plan.link  # What was replaced is then let go.
            plan.chains.keep(response_id, parent, own if parent else [*history.arrays, *own], plan.is_warm_up)
