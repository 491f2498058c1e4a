"""Middleware that gives a WSGI app of one dialect the routes of the others. It needs no extra."""

from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from inspect import iscoroutinefunction
from io import BytesIO
from itertools import chain
from os import PathLike
from time import monotonic
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from streamfsm.adapters.app_gateway import (
    AppGateway,
    AppRequest,
    Headers,
    account,
    app_failure,
    client_headers,
    decompressor,
)
from streamfsm.adapters.blocking import BlockingDriver
from streamfsm.core.names import DialectName
from streamfsm.gateway.commands import Done, Head, Post
from streamfsm.gateway.options import MiddlewareOptions
from streamfsm.gateway.receipt import Receipt
from streamfsm.gateway.relay import Relay
from streamfsm.profiles import Profile

__all__ = ["TranslatingMiddleware"]

_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")
_OF_THE_CLIENTS_REQUEST = (*_UNPREFIXED, "HTTP_", "RAW_URI", "REQUEST_URI", "werkzeug.request")


class TranslatingMiddleware:
    """The ASGI middleware of this name, for WSGI: `app.wsgi_app = TranslatingMiddleware(app.wsgi_app)`.

    WSGI has no clock. Keep-alives are sent while the app's chunks come, as when a call is held, but a stall
    ends only at the app's own timeout, and a client that has left is noticed at the next write.
    """

    def __init__(
        self,
        app: WSGIApplication,
        profile: str | PathLike[str] | Profile = "default",
        *,
        base: str = "/v1",
        upstream: DialectName | None = None,
        clients: Iterable[DialectName] | None = None,
        on_end: Callable[[Receipt], object] | None = None,
        **options: Unpack[MiddlewareOptions],
    ) -> None:
        if iscoroutinefunction(on_end):
            raise TypeError("under WSGI, on_end must be a plain function")
        self.app = app
        self.on_end = on_end
        self.gateway = AppGateway(profile, base, upstream, clients, **options)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        gateway, method, path = self.gateway, environ["REQUEST_METHOD"], environ.get("PATH_INFO", "")
        if gateway.may_take(method, path):
            query, headers = environ.get("QUERY_STRING", ""), _headers(environ)
            path = path.encode("latin-1").decode(errors="replace")
            if request := gateway.request(method, path, query, headers):
                relay = gateway.open(request, _read_body(environ, gateway.longest_body))

                def call_app(post: Post) -> _AppResponse:
                    return _AppResponse(
                        self.app, _environ(environ, gateway.app_request(post, query, headers))
                    )

                return _AppDriver(relay, call_app, self.on_end).respond(start_response)
        return self.app(environ, start_response)


class _AppResponse:
    """One call of the app, as a source."""

    def __init__(self, app: WSGIApplication, environ: WSGIEnvironment) -> None:
        self.status_code = 0
        self.header_list: Headers = []
        self._written: list[bytes] = []
        self._result = app(environ, self._start_response)
        try:
            self._chunks = iter(self._result)
            if not self.status_code:  # A generator starts its response only when it is iterated.
                self._written.append(next(self._chunks, b""))
            if not self.status_code:
                raise RuntimeError("the app did not call start_response")
        except BaseException:
            self.close()
            raise
        self.headers = dict(self.header_list)

    def __iter__(self) -> Iterator[bytes]:
        chunks, decompress = chain(self._written, self._chunks), decompressor(self.headers)
        return map(decompress, chunks) if decompress else chunks

    def finish(self) -> None:
        """Let the app run to its own end, where it may do its accounting."""
        try:
            for _ in self._chunks:
                pass
        except Exception as error:
            app_failure(error)

    def close(self) -> None:
        if hasattr(self._result, "close"):
            self._result.close()

    def _start_response(self, status: str, headers: Headers, exc_info: Any = None) -> Callable[[bytes], None]:
        if exc_info and hasattr(self, "headers"):
            raise exc_info[1]
        self.status_code = int(status[:3])
        self.header_list = [(name.lower(), value) for name, value in headers]
        return self._written.append


class _AppDriver(BlockingDriver):
    """The blocking driver, with the app for its upstream and the app's chunks for its clock."""

    def __init__(
        self, relay: Relay, call_app: Callable[[Post], _AppResponse], on_end: Callable[..., Any] | None
    ) -> None:
        super().__init__(relay, call_app)
        self._on_end = on_end
        self._app_headers: Headers = []
        self._whole: list[_AppResponse] = []  # These are finished once the client has its answer.

    def respond(self, start_response: StartResponse) -> Iterator[bytes]:
        body = self._respond(start_response)
        next(body)  # The server closes the body, which would run nothing of a generator that has not started.
        return body

    def _respond(self, start_response: StartResponse) -> Iterator[bytes]:
        done = None
        try:
            for output in self:
                if isinstance(output, bytes):
                    yield output
                elif isinstance(output, Head):
                    status = f"{output.status} {responses.get(output.status, 'Error')}"
                    start_response(status, client_headers(output, self._app_headers))
                    yield b""
                else:
                    done = output
        finally:
            self.close()
            account(done or next(each for each in self._commands if isinstance(each, Done)), self._on_end)
            for response in self._whole:
                response.finish()
                response.close()

    def _report_head(self) -> None:
        self._app_headers = self._source.header_list
        super()._report_head()

    def _report_failure(self, error: Exception) -> None:
        self.relay.end(app_failure(error))

    def _report_chunk(self, chunk: bytes | Exception | None) -> bytes:
        if isinstance(chunk, Exception):
            self._report_failure(chunk)
            return b""
        if not (frames := super()._report_chunk(chunk)):
            self.relay.tick(monotonic())
        return frames

    def _take_source(self, is_reusable: bool) -> tuple[Any, Any]:
        source, _ = super()._take_source(False)
        if is_reusable and source is not None:
            self._whole.append(source)
            return None, None
        return source, None


def _headers(environ: WSGIEnvironment) -> Headers:
    return [
        (name.removeprefix("HTTP_").replace("_", "-").lower(), value)
        for name, value in environ.items()
        if name.startswith("HTTP_") or name in _UNPREFIXED
    ]


def _read_body(environ: WSGIEnvironment, longest: int) -> bytes:
    """Reading stops once the body is too long. What a client that left has sent is refused as bad JSON."""
    declared = environ.get("CONTENT_LENGTH") or ""
    left = int(declared[:30]) if declared.isdecimal() else 0
    if left > longest or (not left and environ.get("wsgi.input_terminated")):
        left = longest + 1
    pieces = []
    while left and (piece := environ["wsgi.input"].read(min(left, 1 << 20))):
        pieces.append(piece)
        left -= len(piece)
    return b"".join(pieces)


def _environ(outer: WSGIEnvironment, request: AppRequest) -> WSGIEnvironment:
    environ = {name: value for name, value in outer.items() if not name.startswith(_OF_THE_CLIENTS_REQUEST)}
    for name, value in request.headers:
        key = name.upper().replace("-", "_")
        environ[key if key in _UNPREFIXED else f"HTTP_{key}"] = value
    return environ | {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "QUERY_STRING": request.query,
        "wsgi.input": BytesIO(request.body),
    }
