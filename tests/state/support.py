import time

from streamfsm.state import Store, StoreError
from streamfsm.store import open_store

RESULT = {"type": "function_call_output", "call_id": "call_1", "output": "a cat"}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def user(words):
    return {"type": "message", "role": "user", "content": words}


def say(sdk, words, parent=None, **fields):
    return sdk.responses.create(model="m", input=words, previous_response_id=parent and parent.id, **fields)


def chain(sdk, length, words="Go on."):
    responses = [None]
    for _ in range(length):
        responses.append(say(sdk, words, responses[-1]))
    return responses[1:]


def contents(store):
    return {key: kept.value for key, kept in store._entries.items()}


def lose(store, kind, name):
    """As expiry or eviction would."""
    (key,) = [key for key in contents(store) if key.endswith(f":{kind}:{name}")]
    store.write({key: None})


class Watched(Store):
    def __init__(self):
        self.inner, self.reads, self.is_down = open_store("memory"), 0, False

    def read(self, keys):
        self.reads += 1
        return self._up().read(keys)

    def write(self, *arguments):
        return self._up().write(*arguments)

    def _up(self):
        if self.is_down:
            raise StoreError("it is down")
        return self.inner
