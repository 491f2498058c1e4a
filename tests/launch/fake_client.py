"""Stands in for an agent. Its environment's ACTS is Python to run, with the helpers below."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request


def tell(value):
    print(json.dumps(value), flush=True)


def ask(model, key=None):
    """The status of one request, made as Codex would from its arguments."""
    url = re.search(r'base_url="(.*?)"', " ".join(sys.argv))[1]
    headers = {"authorization": f"Bearer {key or os.environ['STREAMFSM_RUN_TOKEN']}"}
    body = json.dumps({"model": model, "input": "Hi", "stream": True}).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(f"{url}/responses", body, headers)) as answer:
            answer.read()
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def leave_behind(script, detached=False):
    """Start a shell in a group or a session of its own, and return the id that it prints once it is ready."""
    apart = {"start_new_session": True} if detached else {"process_group": 0}
    shell = subprocess.Popen(["/bin/sh", "-c", script], stdout=subprocess.PIPE, **apart)
    return int(shell.stdout.readline())


def count_signals(until):
    """Tell each signal that comes, and leave with status 7 after `until`."""
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    tell(os.getpid())
    while (number := signal.sigwait(wanted)) != until:
        tell(signal.Signals(number).name)
    sys.exit(7)


exec(os.environ["ACTS"])
