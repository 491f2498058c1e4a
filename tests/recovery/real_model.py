"""Cut a real llama-server's answers on their way to `streamfsm serve`, and compare with the uncut ones.

usage: python -m tests.recovery.real_model http://127.0.0.1:8080/v1
"""

import sys

import httpx

from benchmarks.proxy_process import serve
from streamfsm import check_stream
from tests.recovery.cutter import cutting
from tests.support import Run

PROMPTS = [
    "Explain in three sentences why the sky is blue.",
    "Write a Python function that reverses a string.",
    "List five fruits, one on each line.",
    "Count from one to twenty in words, with commas.",
]
SHARES = [0.15, 0.3, 0.45, 0.6, 0.75]  # of the answer's bytes that pass


def compare(url, profile):
    shares = []

    def cut(number, answer):
        return (int(len(answer) * shares.pop()), True) if shares else None

    with cutting(url, cut) as relay, serve(relay.url, "--profile", profile, "--attempts", "2") as server:

        def ask(prompt):
            body = {"model": "m", "input": prompt, "temperature": 0, "max_output_tokens": 300, "stream": True}
            stream = httpx.post(f"{server.url}/v1/responses", json=body, timeout=300, trust_env=False).content
            assert check_stream(stream) == []
            return Run(stream, upstream="responses")

        same = completed = 0
        for prompt in PROMPTS:
            uncut = ask(prompt)
            for share in SHARES:
                shares.append(share)
                before = len(relay.bodies)
                healed = ask(prompt)
                assert len(relay.bodies) == before + 2
                completed += healed.ending == uncut.ending
                same += healed.text == uncut.text
                if healed.text != uncut.text:
                    said = next(m for m in relay.bodies[-1]["messages"] if m["role"] == "assistant")[
                        "content"
                    ]
                    at = len(said)
                    print(
                        f"  {said[-30:]!r}: {uncut.text[at : at + 60]!r} became {healed.text[at : at + 60]!r}"
                    )
    total = len(PROMPTS) * len(SHARES)
    print(
        f"--profile {profile}: of {total} cut answers, {completed} end as the uncut one, {same} have its text"
    )


if __name__ == "__main__":
    compare(sys.argv[1], "llama-cpp")  # by prefill
    compare(sys.argv[1], "default")  # by instruction
