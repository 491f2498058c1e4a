"""Call `client.responses` on a provider that has only Chat Completions, with no server in between.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... python examples/sdk_transport.py deepseek-v4-pro "Hello"
"""

import os
import sys

import httpx2
from openai import OpenAI

from streamfsm.adapters.httpx import TranslatingTransport

model, prompt = sys.argv[1:]
client = OpenAI(
    base_url=os.environ["UPSTREAM"],
    api_key=os.environ["API_KEY"],
    http_client=httpx2.Client(transport=TranslatingTransport(upstream="chat")),
)

with client.responses.stream(model=model, input=prompt) as stream:
    for event in stream:
        if event.type == "response.output_text.delta":
            print(event.delta, end="", flush=True)
    print()
    for item in stream.get_final_response().output:  # raises unless the answer completed
        if item.type == "function_call":
            print(f"call: {item.name}({item.arguments})")
