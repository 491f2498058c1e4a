"""What the ASGI and the WSGI middleware share: a gateway whose provider is the app that they wrap."""

import logging
import zlib
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, NamedTuple, Unpack
from urllib.parse import unquote

from streamfsm.core.failure import BROKEN, CLIENT_LEFT, ApiError, Failure
from streamfsm.core.names import DialectName
from streamfsm.dialects import DIALECTS
from streamfsm.dialects.routes import WIRES, find_route, likely_dialect
from streamfsm.gateway.commands import Done, Head, Post
from streamfsm.gateway.gateway import Gateway
from streamfsm.gateway.options import MiddlewareOptions
from streamfsm.gateway.relay import Relay, status_of
from streamfsm.gateway.reply import RETRY_HEADERS
from streamfsm.gateway.request import ClientRequest
from streamfsm.profiles import Profile, load_profile

log = logging.getLogger("streamfsm")

Headers = list[tuple[str, str]]  # Names are in lower case, and may repeat.

# These describe one body or one hop, so they never hold for its translation.
_BODY_HEADERS = frozenset((
    "accept", "accept-encoding", "connection", "content-digest", "content-encoding", "content-length",
    "content-md5", "content-type", "digest", "etag", "expect", "keep-alive", "trailer", "transfer-encoding",
))  # fmt: skip
_DIALECTS_PARAMETERS = ("key", "alt", "beta")
_OPENAI_BASE = WIRES["chat"].base
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class AppRequest(NamedTuple):
    """A request for the wrapped app. Its path is below the app's root."""

    method: str
    path: str
    query: str
    headers: Headers
    body: bytes


class AppGateway:
    """A gateway in front of an app that serves one dialect's API under `base`. It does no I/O."""

    def __init__(
        self,
        profile: str | PathLike[str] | Profile,
        base: str,
        upstream: DialectName | None = None,
        clients: Iterable[DialectName] | None = None,
        **options: Unpack[MiddlewareOptions],
    ) -> None:
        profile = load_profile(profile)
        upstream = upstream or profile.dialect
        if base and not base.startswith("/"):
            raise ValueError(f"base must be a path such as '/v1', not {base!r}")
        self._base = base = base.rstrip("/")
        others = [dialect.name for dialect in DIALECTS.values() if dialect.name != upstream]
        self._clients = others if clients is None else list(clients)
        self._has_openai_models = WIRES[upstream].base == _OPENAI_BASE and upstream != "anthropic"
        self._upstream = upstream
        # A dialect that has a version of its own in its paths is served beside the app's: /v1beta beside /v1.
        root = base.removesuffix(_OPENAI_BASE).removesuffix(WIRES[upstream].base)
        self._bases = {base} | {root + wire.base for wire in WIRES.values() if wire.base != _OPENAI_BASE}
        options.setdefault("attempts", 1)  # A second request would be billed by the app a second time.
        self._gateway = Gateway(
            profile, upstream=upstream, url=f"http://app{base}", clients=self._clients, **options
        )
        self.longest_body = self._gateway.options.limits.max_request_bytes

    def may_take(self, method: str, path: str) -> bool:
        """A first look, by which the app's other routes pay next to nothing."""
        if not self._gateway.takes(method, path):
            return False
        if route := find_route(path):  # An app's own /threads/1/messages is no route of Anthropic's.
            return route.base in self._bases
        kinds = ("models", "responses", "conversations")
        return any(path.startswith(f"{base}/{kind}") for base in self._bases for kind in kinds)

    def request(self, method: str, path: str, query: str, headers: Headers) -> ClientRequest | None:
        """None for a list of models that the app itself gives in the right shape."""
        sent = dict(headers)
        if any(path.startswith(f"{base}/models") for base in self._bases) and method == "GET":
            dialect = likely_dialect(path, sent)
            is_openai = dialect == "responses" and "client_version=" not in query  # Codex has its own shape.
            if dialect not in self._clients or dialect == self._upstream:
                return None
            if is_openai and self._has_openai_models:
                return None
        return ClientRequest(method, path, query, sent, self._gateway.secrets)

    def open(self, request: ClientRequest, body: bytes | None) -> Relay:
        """A driver stops reading a body once it is past `longest_body`. None says that its client left."""
        refusal = None
        if body is None:
            refusal = ApiError.of(CLIENT_LEFT)
        elif len(body) > self.longest_body:
            message = f"The request is larger than {self.longest_body} bytes."
            refusal = ApiError("", message, 413, code="request_too_large")
        elif request.headers.get("content-encoding", "identity").lower() != "identity":
            refusal = ApiError("", "Compressed requests are not supported: send plain JSON.", 415)
        request.body = body or b""
        return self._gateway.relay(request, refusal)

    def app_request(self, post: Post, query: str, headers: Headers) -> AppRequest:
        """The app gets the client's own query and headers too, so that its auth and tenancy go on working."""
        ours = dict(post.headers, **{"accept-encoding": "identity"})
        if self._gateway.options.router.config.passes_key and "authorization" in dict(headers):
            ours.pop("authorization", None)
        if post.content is not None:
            ours["content-length"] = str(len(post.content))
        kept = [pair for pair in headers if pair[0] not in _BODY_HEADERS and pair[0] not in ours]
        path, _, own_query = post.path.partition("?")
        pairs = [pair for pair in query.split("&") if pair.partition("=")[0] not in _DIALECTS_PARAMETERS]
        return AppRequest(
            "GET" if post.content is None else "POST",
            self._base + unquote(path),
            "&".join(filter(None, [own_query, *pairs])),
            [*kept, *ours.items()],
            post.content or b"",
        )


def client_headers(head: Head, from_app: Headers) -> Headers:
    """Our headers, and the app's own, such as its cookies and those for CORS."""
    kept = [
        (name, value)
        for name, value in from_app
        if name not in _BODY_HEADERS and name not in head.headers and not name.startswith(RETRY_HEADERS)
    ]
    return [*head.headers.items(), *kept]


def decompressor(headers: Mapping[str, str]) -> Callable[[bytes], bytes] | None:
    """For an app that compresses although it was asked not to, as one does that passes raw bytes on."""
    if headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress
    return None


def app_failure(error: Exception) -> Failure:
    """Log the app's exception, and give the words for the client, who must not read its message."""
    log.error("The app raised an exception while its answer was being translated.", exc_info=error)
    return Failure(BROKEN, f"The app raised {type(error).__name__}.", status_of(error))


def account(done: Done, on_end: Callable[..., Any] | None) -> Any:
    """Log a defect of ours, and give the receipt to the hook. This returns what the hook does."""
    if done.error is not None and not isinstance(done.error, ApiError):
        log.error("Request %s failed.", done.receipt.request_id, exc_info=done.error)
    try:
        return on_end(done.receipt) if on_end else None
    except Exception:
        log.exception("The on_end hook failed.")
        return None
