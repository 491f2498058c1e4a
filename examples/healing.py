"""Print one whole answer, however often the provider cuts it or refuses for the moment.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... python examples/healing.py deepseek-v4-pro "Hello"
"""

import os
import sys

import httpx

from streamfsm import Recovery, Target
from streamfsm.adapters import translate

model, prompt = sys.argv[1:]
targets = [Target(os.environ["UPSTREAM"], model, os.environ["API_KEY"])]  # add others to fall back on
recovery = Recovery({"input": prompt, "stream": True}, targets, attempts=3)

with httpx.Client(timeout=300) as client:

    def post(request):
        ask = client.build_request("POST", request.url, headers=request.headers, content=request.content)
        return client.send(ask, stream=True)

    for frames in translate(post, recovery):
        sys.stdout.buffer.write(frames)
        sys.stdout.flush()

for note in recovery.notes:
    print(note.message, file=sys.stderr)
if recovery.outcome.status != "completed":
    sys.exit(f"{recovery.outcome.status}: {recovery.outcome.reason}")
