"""One client request, from its body to the end of its answer."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import aiohttp
import anyio
import msgspec
from sse_starlette.sse import AppStatus
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamfsm import Profile, RequestError, Translator, convert_request
from streamfsm.adapters.intake import Refused, describe, http_failure, whole_answer
from streamfsm.adapters.pump import Pump, helpers
from streamfsm.adapters.sources import aiohttp_chunks, aread_start
from streamfsm.adapters.starlette import SHUTTING_DOWN, TranslatedResponse
from streamfsm.core.failure import BROKEN, INVALID_REQUEST, UNREADABLE, excerpt
from streamfsm.core.jsontext import JSON_ERRORS, nests_deeper
from streamfsm.dialects import find_dialect
from streamfsm.dialects.routes import Route, upstream_headers
from streamfsm.server import catalog
from streamfsm.server.guard import read_body, refusal
from streamfsm.server.recorder import Recorder
from streamfsm.server.report import Report
from streamfsm.server.settings import Settings, fits_header, redact
from streamfsm.server.upstream import Upstream, kept_headers

_LAST_CHUNK_SECONDS = 0.5
_SHUTDOWN_POLL_SECONDS = 1


class Call:
    def __init__(
        self, request: Request, keys: list[str], report: Report, settings: Settings, upstream: Upstream
    ):
        self._request = request
        self._report = report
        self._settings = settings
        self._upstream = upstream
        # A token is for this proxy alone, so the upstream never sees it.
        self._key = settings.key or (keys[0] if keys and settings.token is None else None)
        self._asked = False
        self._translator: Translator | None = None
        self._answer: aiohttp.ClientResponse | None = None
        self._recorder: Recorder | None = None

    async def respond(self, produce: Callable[[], Awaitable[Response]]) -> Response:
        """What `produce` makes, or its error in the client's shape."""
        try:
            return await produce()
        except RequestError as error:
            self._note_error(INVALID_REQUEST, str(error))
            return _json(error.body(self._report.client), error.status)
        except Refused as error:
            message = redact(error.failure.message.encode(errors="replace"), self._report.secrets).decode()
            failure = error.failure._replace(message=message)
            self._note_error(failure.code, message)
            return _json(find_dialect(self._report.client).error_body(failure), failure.status, error.headers)

    async def answer(self, route: Route, profile: Profile) -> Response:
        settings = self._settings
        if route.stream and self._request.query_params.get("alt") != "sse":
            raise refusal(400, "Streams are served as server-sent events only: add ?alt=sse to the URL.")
        body = await read_body(self._request, settings.limits.max_request_bytes)
        if settings.record is not None:
            self._recorder = Recorder(settings.record, route.dialect, self._report.secrets, body)
            self._report.recording = self._recorder.name
        exchange = convert_request(
            body,
            client=route.dialect,
            upstream=settings.upstream_dialect,
            profile=profile,
            model=settings.model or route.model,
            stream=route.stream,
            strict=settings.strict,
            reset_tool_choice=settings.reset_tool_choice,
            cache_prompt=settings.cache_prompt,
            limits=settings.limits,
        )
        self._report.model, self._report.notes = exchange.model, list(exchange.notes)
        self._translator = translator = exchange.translator(
            truncation=settings.truncation, starts_in_think=settings.starts_in_think
        )
        removed = {name for name, value in settings.body_fields.items() if value is None}
        fields = {
            name: v for name, v in (exchange.body | settings.body_fields).items() if name not in removed
        }
        async with self._waiting(settings.idle_timeout if exchange.stream else settings.answer_timeout):
            answer = await self._ask(exchange.path, msgspec.json.encode(fields))
            if not exchange.stream:
                await Pump(self._chunks(answer), translator, None, None).run(_discard)
        if exchange.stream:
            return TranslatedResponse(
                self._chunks(answer, timed=translator),
                translator,
                keepalive=settings.keepalive,
                idle_timeout=settings.idle_timeout,
                shutdown_grace=settings.shutdown_grace,
                headers=kept_headers(answer),
            )
        status, whole = whole_answer(translator)
        return _json(whole, status, kept_headers(answer))

    async def count_tokens(self, route: Route) -> Response:
        limits, counting = self._settings.limits, catalog.COUNTING[route.dialect]
        text = await read_body(self._request, limits.max_request_bytes)
        body = None if nests_deeper(text, limits.max_depth) else _parse(text)
        if not isinstance(body, dict):
            raise refusal(400, f"The request must be a JSON object, nested at most {limits.max_depth} deep.")
        if route.dialect == self._settings.upstream_dialect:
            path, body = counting.forward(body, self._settings.model or route.model)
            response = _json(await self._fetch(path, msgspec.json.encode(body)))
        else:
            total = {counting.total_field: catalog.estimate_tokens(body)}
            response = _json(total, headers={"x-streamfsm-estimate": "true"})
        self._report.outcome = "completed"
        return response

    async def list_models(self) -> Response:
        model = self._settings.model
        names = [model] if model else catalog.model_names(await self._fetch("/models", None))
        if names is None:
            raise refusal(502, "The upstream's answer holds no list of models.", UNREADABLE)
        self._report.outcome = "completed"
        return _json(catalog.model_list(names, self._report.client))

    def conclude(self) -> None:
        """Complete the report and the recording."""
        if self._translator is not None:
            self._report.conclude(self._translator)
        if self._recorder is not None:
            self._recorder.close()

    async def release(self) -> None:
        """Free the upstream connection: for reuse after a finished answer, and at once otherwise."""
        if self._answer is None:
            return
        try:
            if self._report.outcome in ("completed", "incomplete") and not self._answer.content.is_eof():
                with anyio.move_on_after(_LAST_CHUNK_SECONDS), suppress(aiohttp.ClientError, OSError):
                    await self._answer.content.wait_eof()
        finally:
            self._answer.close()

    @asynccontextmanager
    async def _waiting(self, seconds: float) -> AsyncIterator[None]:
        """Wait on the upstream for no longer than `seconds`, the client, or the server does."""

        async def watch_client() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            present.cancel()

        async def watch_shutdown() -> None:
            while not AppStatus.should_exit:
                await anyio.sleep(_SHUTDOWN_POLL_SECONDS)
            await anyio.sleep(self._settings.shutdown_grace)
            raise refusal(503, SHUTTING_DOWN, BROKEN)

        with anyio.move_on_after(seconds) as in_time, anyio.CancelScope() as present:
            async with helpers() as group:
                group.start_soon(watch_client)
                group.start_soon(watch_shutdown)
                yield
        if present.cancelled_caught:
            raise ClientDisconnect
        if in_time.cancelled_caught:
            raise refusal(504, f"The upstream did not answer in {seconds:g} seconds.", BROKEN)

    async def _ask(self, path: str, body: bytes | None) -> aiohttp.ClientResponse:
        """Send a request upstream, and raise `Refused` unless a model's output may follow."""
        sent = {name: value for name, value in self._request.headers.items() if fits_header(value)}
        headers = upstream_headers(self._settings.upstream_dialect, self._report.client, self._key, sent)
        self._asked = True
        self._answer = answer = await self._upstream.send(path, headers, body)
        if self._recorder is not None:
            kind = {"content-type": answer.headers.get("content-type", "")}
            self._recorder.begin(answer.status, kind | kept_headers(answer))
        if not 200 <= answer.status < 300 or answer.content_type == "text/html":
            page = b""
            with suppress(aiohttp.ClientError, OSError):  # the status still says what happened
                async with aclosing(self._chunks(answer)) as chunks:
                    page = await aread_start(chunks)
            # Redacted before the message is shortened, which could leave half a key.
            raise Refused(
                http_failure(answer.status, redact(page, self._report.secrets)), kept_headers(answer)
            )
        return answer

    async def _fetch(self, path: str, body: bytes | None) -> Any:
        async with self._waiting(self._settings.idle_timeout):
            answer = await self._ask(path, body)
            try:
                async with aclosing(self._chunks(answer)) as chunks:
                    text = await aread_start(chunks, self._settings.limits.max_event_bytes)
            except (aiohttp.ClientError, OSError) as error:
                raise refusal(502, f"The upstream connection broke: {describe(error)}", BROKEN) from error
        if nests_deeper(text, self._settings.limits.max_depth) or (parsed := _parse(text)) is None:
            raise refusal(502, f"The upstream's answer is not JSON: {excerpt(text)}", UNREADABLE)
        return parsed

    async def _chunks(
        self, answer: aiohttp.ClientResponse, timed: Translator | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The upstream's bytes, recorded, and with the time noted when `timed` first has output."""
        recorder = self._recorder
        async with aclosing(aiohttp_chunks(answer.content)) as chunks:
            async for chunk in chunks:
                if recorder is not None:
                    recorder.write(chunk)
                if timed is None:
                    yield chunk
                    continue
                arrived = self._report.elapsed()
                try:
                    yield chunk
                finally:  # this chunk may be the last that is asked for
                    if timed.has_output:
                        self._report.first_token, timed = arrived, None

    def _note_error(self, code: str, message: str) -> None:
        report = self._report
        report.outcome = "failed" if self._asked else "rejected"
        report.reason, report.message = code, message


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def _parse(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except JSON_ERRORS:
        return None


async def _discard(frames: bytes) -> None:
    pass
