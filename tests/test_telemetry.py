"""Spans, in a process of their own, since a tracer provider can be set only once."""

import json
import subprocess
import sys

PROGRAM = """
import json, sys
from streamfsm import Gateway
from streamfsm.adapters.blocking import BlockingDriver
from streamfsm.testing import Script

def ask(**headers):
    said = Script("Secret words")
    answers = [said.serve("chat").body, said.cut("in-text").serve("chat").body]
    body = b'{"model": "m", "input": "Secret prompt", "stream": true}'
    gateway = Gateway(url="https://api.example.com/v1", key="Secret-key")
    relay = gateway.open("POST", "/v1/responses", headers, body)
    list(BlockingDriver(relay, lambda post: parents.append(post.headers.get("traceparent")) or answers.pop()))

parents = []
ask()
assert not any(name.startswith("opentelemetry") for name in sys.modules)

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(spans := InMemorySpanExporter()))
ask(traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
print(json.dumps([parents, [json.loads(span.to_json()) for span in spans.get_finished_spans()]]))
"""


def test_each_attempt_is_a_span_between_the_clients_and_the_providers():
    output = subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, check=True).stdout
    parents, (cut, whole) = json.loads(output)
    assert b"Secret" not in output
    assert parents == [None, None, *(f"00-{'a' * 32}-{s['context']['span_id'][2:]}-01" for s in (cut, whole))]
    assert (cut["name"], cut["kind"], cut["parent_id"]) == ("chat m", "SpanKind.CLIENT", "0x" + "b" * 16)
    assert (cut["attributes"]["error.type"], cut["status"]["status_code"]) == ("stream_truncated", "ERROR")
    wanted = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "server.address": "api.example.com",
    }
    assert {name: whole["attributes"][name] for name in wanted} == wanted
