"""Run a Recovery against scripted answers, with no sockets and no waiting."""

import json
from dataclasses import dataclass, field

from streamfsm import check_stream
from streamfsm.recovery import Recovery, Target
from tests.support.streams import DONE, Run, finish, text

URL = "http://upstream.invalid/v1"
BODIES = {
    "chat": {"model": "m", "messages": [{"role": "user", "content": "Hi"}]},
    "responses": {"model": "m", "input": "Hi"},
    "anthropic": {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]},
    "gemini": {"model": "m", "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
}
END = finish() + DONE
HELLO = text("Hello") + END


def target(name="a", key=None, model="m", **options):
    return Target(URL, model, key, name=name, **options)


PREFILLS = [target(profile="vllm")]


@dataclass
class Reply:
    """One upstream answer. Without a status there is no connection; `broke` ends the body by a fault."""

    body: bytes | list[bytes] = b""
    status: int | None = 200
    headers: dict = field(default_factory=dict)
    broke: object = None


def refused(status, message="No.", code=None, **headers):
    body = json.dumps({"error": {"message": message, "code": code}}).encode()
    return Reply(body, status, {name.replace("_", "-"): value for name, value in headers.items()})


NO_CONNECTION = Reply(status=None, broke="Cannot connect.")


class Series:
    """A reply may be bytes, a Reply, or a function from the request to either. All must be used."""

    def __init__(self, *replies, targets=None, client="responses", ask=None, stream=True, **options):
        body = BODIES[client] | {"stream": stream} | (ask or {})
        self.client, self.requests, self.output = client, [], b""
        self.recovery = recovery = Recovery(
            json.dumps(body).encode(), targets or [target()], client, **options
        )
        unused = list(replies)
        while request := recovery.next_request():
            self.requests.append(request)
            self.output += play(recovery, request, unused.pop(0))
        self.output += recovery.finish()
        assert not unused
        assert not recovery.translator or check_stream(self.output, client) == []
        self.ending = recovery.outcome.status, recovery.outcome.reason
        self.notes = [note.code for note in recovery.notes]
        self.bodies = [json.loads(request.content) for request in self.requests]
        self.asked = [request.target.name + (request.target.key or "") for request in self.requests]
        self.delays = [request.delay for request in self.requests]

    @property
    def seen(self):
        """The client's stream, read back."""
        return Run(self.output, upstream=self.client)


def play(recovery, request, reply):
    reply = reply(request) if callable(reply) else reply
    reply = reply if isinstance(reply, Reply) else Reply(reply)
    frames = b""
    if reply.status:
        recovery.begin(reply.status, reply.headers)
        for piece in [reply.body] if isinstance(reply.body, bytes) else reply.body:
            frames += recovery.feed(piece)
            if not recovery.wants_more:
                break
    return frames + recovery.close(reply.broke)
