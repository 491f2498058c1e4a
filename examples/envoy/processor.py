"""An external processor that makes Envoy speak every dialect to a Chat provider. Clients send its key.

pip install grpcio xds-protos
python examples/envoy/processor.py --port 9001 & envoy -c examples/envoy/envoy.yaml

Envoy ends a client's stream itself when the provider's connection breaks, so that one gets no terminal event.
"""

import argparse
import asyncio

import grpc
from envoy.service.ext_proc.v3 import external_processor_pb2 as messages
from envoy.service.ext_proc.v3 import external_processor_pb2_grpc as service

from streamfsm import Gateway
from streamfsm.gateway import Head, Post, Run

BASE = "/v1"  # Of the provider. Its address is in envoy.yaml.
gateway = Gateway(attempts=1)  # Envoy sends one request to the provider.


def drain(relay):
    """The `Post` or the `Head` that is due, if any, and the bytes for the client."""
    due, body = None, b""
    while relay.commands:
        command = relay.commands.popleft()
        if isinstance(command, Run):
            relay.done(command.job())
        elif isinstance(command, Post | Head):
            due = command
        elif isinstance(command, bytes):
            body += command
    return due, body


def read(message):
    return {header.key: header.raw_value.decode("latin-1") for header in message.headers.headers}


def replacing(old, new):
    headers = [{"key": name, "raw_value": value.encode()} for name, value in new.items()]
    return {
        "remove_headers": [name for name in old if name not in new and not name.startswith(":")],
        "set_headers": [{"header": each, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"} for each in headers],
    }


def whole_response(head, body):
    headers = replacing({}, head.headers)
    return {"immediate_response": {"status": {"code": head.status}, "headers": headers, "body": body}}


class Call:
    """One HTTP request. Each method takes Envoy's message of that name, and gives the answer to it."""

    relay, opening = None, b""

    def request_headers(self, message):
        self.headers = headers = read(message)
        if headers[":method"] == "POST" and gateway.takes("POST", headers[":path"].partition("?")[0]):
            return (
                self.request_body(messages.HttpBody()) if message.end_of_stream else {"request_headers": {}}
            )
        return {"request_headers": {}, "mode_override": {"response_header_mode": "SKIP"}}

    def request_body(self, message):
        self.relay = gateway.open("POST", self.headers[":path"], self.headers, message.body)
        due, body = drain(self.relay)
        if isinstance(due, Head):
            return whole_response(due, body)
        headers = due.headers | {":path": BASE + due.path, "content-length": str(len(due.content))}
        change = {"header_mutation": replacing(self.headers, headers), "body_mutation": {"body": due.content}}
        return {"request_body": {"response": change}}

    def response_headers(self, message):
        headers = read(message)
        self.relay.head(int(headers[":status"]), headers)
        if message.end_of_stream:
            self.relay.end()
            return whole_response(*drain(self.relay))
        head, self.opening = drain(self.relay)
        if head is None:  # An error's status, or a plain answer's, depends on the whole body.
            return {"response_headers": {}, "mode_override": {"response_body_mode": "BUFFERED"}}
        return {"response_headers": {"response": {"header_mutation": replacing(headers, head.headers)}}}

    def response_body(self, message):
        frames, self.opening = self.opening + self.relay.feed(message.body), b""
        if message.end_of_stream:
            self.relay.end()
        head, rest = drain(self.relay)
        if head:
            return whole_response(head, rest)
        return {"response_body": {"response": {"body_mutation": {"body": frames + rest}}}}


class Processor(service.ExternalProcessorServicer):
    async def Process(self, requests, context):
        call = Call()
        try:
            async for request in requests:
                kind = request.WhichOneof("request")
                yield messages.ProcessingResponse(**getattr(call, kind)(getattr(request, kind)))
        finally:
            if call.relay:
                call.relay.stop()


async def serve(port):
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    service.add_ExternalProcessorServicer_to_server(Processor(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=9001)
    asyncio.run(serve(parser.parse_args().port))
