"""Add input while the model writes, and print how the turn ends. usage: python codex_steering.py CODEX"""

import json
import subprocess
import sys

codex = subprocess.Popen(
    [sys.argv[1], "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
)


def wait_for(key, value):
    return next(message for message in map(json.loads, codex.stdout) if message.get(key) == value)


def ask(method, **params):
    print(json.dumps({"id": method, "method": method, "params": params}), file=codex.stdin, flush=True)
    return wait_for("id", method)["result"]


ask("initialize", clientInfo={"name": "test", "version": "1"})
thread = ask("thread/start")["thread"]["id"]
turn = ask("turn/start", threadId=thread, input=[{"type": "text", "text": "Go ahead."}])["turn"]["id"]
wait_for("method", "item/agentMessage/delta")
ask("turn/steer", threadId=thread, expectedTurnId=turn, input=[{"type": "text", "text": "Turn left."}])
print(wait_for("method", "turn/completed")["params"]["turn"]["status"])
codex.kill()
