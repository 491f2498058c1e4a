"""Cut a real llama-server's answers on their way to `streamfsm serve`, and compare with the uncut ones.

usage: python -m tests.recovery.real_model http://127.0.0.1:8080/v1
"""

import sys
from itertools import product

import httpx

from streamfsm import check_stream
from tests.support.cutter import cutting
from tests.support.processes import serve
from tests.support.streams import Run

PROMPTS = [
    "What is the capital of France? Answer in one sentence.",
    "Say in one short sentence what a cat is.",
    "Name the seven days of the week, with commas.",
    "Write a one-sentence greeting for a new colleague.",
]
SHARES = [0.25, 0.45, 0.65]  # of the answer's bytes that pass


def compare(url, profile):
    shares, uncut = [], []

    def cut(number, answer):
        if not shares:
            return None
        uncut.append(Run(answer))
        return int(len(answer) * shares.pop()), True

    same = completed = 0
    with cutting(url, cut) as relay, serve(relay.url, "--profile", profile, "--attempts", "2") as server:
        for prompt, share in product(PROMPTS, SHARES):
            shares.append(share)
            body = {"model": "m", "input": prompt, "temperature": 0, "max_output_tokens": 100, "stream": True}
            stream = httpx.post(f"{server.url}/v1/responses", json=body, timeout=600, trust_env=False).content
            assert check_stream(stream) == [] and len(relay.bodies) == 2 * len(uncut)
            healed = Run(stream, upstream="responses")
            completed += healed.outcome.status == "completed"
            same += healed.text == uncut[-1].text
            if healed.text != uncut[-1].text:
                print(f"{profile}: {uncut[-1].text!r} became {healed.text!r}")
    print(f"{profile}: of {len(uncut)} cut answers, {completed} completed, {same} with the uncut text")


if __name__ == "__main__":
    compare(sys.argv[1], "llama-cpp")
