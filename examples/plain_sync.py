"""Print a Chat provider's answer as Responses events, with no event loop.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... python examples/plain_sync.py deepseek-v4-pro "Hello"
"""

import os
import sys

import httpx

from streamfsm import convert_request
from streamfsm.adapters import translate

model, prompt = sys.argv[1:]
exchange = convert_request({"model": model, "input": prompt, "stream": True})
translator = exchange.translator()
url, headers = os.environ["UPSTREAM"] + exchange.path, {"authorization": f"Bearer {os.environ['API_KEY']}"}

with httpx.stream("POST", url, json=exchange.body, headers=headers, timeout=300) as answer:
    for frames in translate(answer, translator):
        sys.stdout.buffer.write(frames)
        sys.stdout.flush()

if translator.outcome.status != "completed":
    sys.exit(f"{translator.outcome.status}: {translator.outcome.reason}")
