"""A gateway's relay, driven with no I/O by a scripted model and a scripted search service."""

import json
from dataclasses import dataclass, field

from streamfsm import Gateway, Translator
from streamfsm.gateway import Done, Head, Post, Run
from streamfsm.gateway.config import one_provider
from streamfsm.search import Search

SEARCH_URL = "http://search.test"
TIDES = {"title": "Tide tables", "url": "https://sea.example/tides", "content": "High tide is at 6:42."}
STALL = object()

ASKS = {
    "responses": (
        "/v1/responses",
        {"model": "m", "input": [{"role": "user", "content": "When?"}], "tools": [{"type": "web_search"}]},
    ),
    "anthropic": (
        "/v1/messages",
        {
            "model": "m",
            "max_tokens": 900,
            "messages": [{"role": "user", "content": "When?"}],
            "tools": [{"type": "web_search_20250305", "name": "web_search"}],
        },
    ),
    "gemini": (
        "/v1beta/models/m:generateContent",
        {"contents": [{"role": "user", "parts": [{"text": "When?"}]}], "tools": [{"googleSearch": {}}]},
    ),
}


def searching(upstream="chat", profile="default", search=None, **options):
    config = one_provider("http://model.test/v1", dialect=upstream, profile=profile)
    return Gateway(config=config.with_search(search or Search("searxng", SEARCH_URL)), **options)


def results(*pages):
    return 200, json.dumps({"results": pages}).encode()


@dataclass
class Scene:
    asked: list = field(default_factory=list)  # The posts to a model.
    searched: list = field(default_factory=list)  # The posts to the search service.
    written: bytes = b""
    head: Head = None
    receipt: object = None

    @property
    def bodies(self):
        return [json.loads(post.content) for post in self.asked]

    @property
    def events(self):
        lines = self.written.decode().split("\n")
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    @property
    def codes(self):
        return [note.code for note in self.receipt.notes]


def play(gateway, answers, found=None, client="responses", stream=True, headers=None, **fields):
    """An answer is a `Said`, or a status and a body. `found` is the latter, `STALL`, or a function."""
    path, body = ASKS[client]
    if client != "gemini":
        fields["stream"] = stream
    elif stream:
        path = path.replace(":generate", ":streamGenerate") + "?alt=sse"
    relay = gateway.open("POST", path, headers or {}, json.dumps(body | fields).encode())
    scene, answers = Scene(), iter(answers)
    while scene.receipt is None:
        command = relay.commands.popleft()
        if isinstance(command, bytes):
            scene.written += command
        elif isinstance(command, Head):
            scene.head = command
        elif isinstance(command, Run):
            relay.done(command.job())
        elif isinstance(command, Done):
            assert command.error is None or hasattr(command.error, "failure"), command.error
            scene.receipt = command.receipt
        elif isinstance(command, Post) and command.outgoing:
            scene.asked.append(command)
            _respond(relay, scene, _rendered(next(answers), command.outgoing, len(scene.asked)))
        elif isinstance(command, Post):
            scene.searched.append(command)
            _respond(relay, scene, found(relay) if callable(found) else found or results(TIDES))
    return scene


def _rendered(said, outgoing, serial):
    if isinstance(said, tuple):
        return said
    frames = said.frames(serial).encode()
    if outgoing.exchange.upstream == "chat":
        return 200, frames
    translator = Translator("chat", outgoing.exchange.upstream)
    return 200, translator.feed(frames) + translator.close()


def _respond(relay, scene, response):
    if response is STALL:
        for second in range(60):
            if not any(isinstance(command, Post | Run | Done) for command in relay.commands):
                relay.tick(second)
        return
    if relay.commands and isinstance(relay.commands[-1], Done):
        return
    status, body = response
    relay.head(status, {})
    for line in body.splitlines(keepends=True):
        if frames := relay.feed(line):
            scene.written += frames
        while relay.commands and isinstance(relay.commands[0], bytes | Head):
            command = relay.commands.popleft()
            scene.head = command if isinstance(command, Head) else scene.head
            scene.written += command if isinstance(command, bytes) else b""
        if relay.commands:  # It has let this response go.
            return
    relay.end()
