"""A relay around an embedder's own `Translator` or `Recovery`, so that the same drivers run it."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import TYPE_CHECKING

from streamfsm.core.failure import ApiError, Failure
from streamfsm.core.redaction import Redactor
from streamfsm.gateway.attempts import answer_of, make_attempts
from streamfsm.gateway.commands import Post
from streamfsm.gateway.receipt import Receipt, new_request_id
from streamfsm.gateway.relay import Fetch, Relay, Steps, Timing
from streamfsm.gateway.reply import Reply
from streamfsm.translator import Translator
from streamfsm.translator.upstream_response import UpstreamResponse

if TYPE_CHECKING:
    from streamfsm.recovery import Recovery

_ALREADY_SENT = Post("", "", {}, None)


def wrap(work: "Translator | Recovery", timing: Timing, *, always_streams: bool) -> Relay:
    """A translator's request has been sent, and its answer is a stream whatever the upstream says.

    So is a recovery's if it `always_streams`. A request that no target can take gets no response, but only
    a `Done` with the error, which is the embedder's to handle.
    """
    if isinstance(work, Translator):
        reply = Reply(Receipt(new_request_id(), "", work.pipeline.client), Redactor([]), monotonic())
        return Relay(_translate(work, reply), reply, timing)
    redact = work.redact if isinstance(work.redact, Redactor) else Redactor([])
    reply = Reply(Receipt(new_request_id(), "", work.client), redact, monotonic())
    return Relay(_recover(work, reply, always_streams), reply, timing)


def _translate(translator: Translator, reply: Reply) -> Steps:
    reply.open_stream(translator)
    yield Fetch(_ALREADY_SENT, _OneResponse(translator), is_for_client=True)
    reply.send_answer(translator)


def _recover(recovery: "Recovery", reply: Reply, always_streams: bool) -> Steps:
    try:
        yield from make_attempts(recovery, reply, always_streams=always_streams)
    except ApiError as error:
        if not error.is_about_request:
            raise
        reply.error = error
        return
    if always_streams and recovery.translator is None:
        reply.commands.append(recovery.refusal_as_stream())
        reply.note_outcome(recovery.outcome)
    else:
        reply.send_answer(answer_of(recovery))


class _OneResponse:
    """Reads a response into a translator that already exists, so that a refusal too ends its stream."""

    was_read_whole = False

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self._response = UpstreamResponse(lambda: translator, translator.pipeline.output.redact)

    @property
    def feed(self) -> Callable[[bytes], bytes]:
        return self._response.feed

    @property
    def wants_more(self) -> bool:
        return self._response.wants_more

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._response.begin(status, headers)

    def close(self, error: Failure | None) -> bytes:
        frames, refusal = self._response.close(error), self._response.refusal
        return frames if refusal is None else self.translator.stream.refuse(refusal)
