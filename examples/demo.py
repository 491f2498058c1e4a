"""A real HTTP request through `streamfsm serve`, answered from a recording: no key and no network."""

import json
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

from streamfsm import parse_events

RECORDING = Path(__file__).parent / "recordings" / "tool-call.sse"
REQUEST = {"model": "demo", "input": "Fix the build.", "stream": True, "store": False}

print(f"$ streamfsm serve --replay examples/recordings/{RECORDING.name}", flush=True)
command = [sys.executable, "-m", "streamfsm", "serve", "--replay", RECORDING, "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        address = server.stdout.readline().strip().partition("http://")[2]
        if not address:
            sys.exit("The server did not start.")
        print(f"POST http://{address}/v1/responses {json.dumps(REQUEST)}", flush=True)
        connection = HTTPConnection(address, timeout=30)
        connection.request("POST", "/v1/responses", json.dumps(REQUEST), {"content-type": "application/json"})
        answer = connection.getresponse()
        events = parse_events(answer.read())
    finally:
        server.terminate()

print(f"HTTP {answer.status} {answer.headers['content-type']}")
for event in events:
    print(f"  {event.type:42} {event.data.get('delta', '')}".rstrip())
if not events or events[-1].type != "response.completed":
    sys.exit("The answer did not complete.")
for item in events[-1].data["response"]["output"]:
    if item["type"] == "function_call":
        print(f"The client may now run {item['name']}({item['arguments']})")
