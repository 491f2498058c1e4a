"""Runs one pickled job. It is started as a script, so that it imports only what the job needs."""

import gc
import os
import pickle
import sys


def main() -> None:
    gc.disable()  # it would only walk the request again and again
    sys.path[:] = pickle.load(sys.stdin.buffer)  # to find the package wherever the parent did
    job = pickle.load(sys.stdin.buffer)
    answer: tuple[object, Exception | None]
    try:
        answer = job(), None
    except Exception as error:
        answer = None, error
    pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.buffer.flush()
    os._exit(0)  # freeing a million objects helps nobody


if __name__ == "__main__":
    main()
