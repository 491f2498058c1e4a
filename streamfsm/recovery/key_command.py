"""Keys that a command prints, such as `gcloud auth print-access-token`. Running one blocks."""

import subprocess
from threading import Lock
from time import monotonic

from streamfsm.core.failure import BROKEN, ApiError, Failure
from streamfsm.core.text import fits_header

# gcloud prints its cached token until that has under four minutes left.
_KEPT_SECONDS = 180
_COMMAND_SECONDS = 30

Command = tuple[str, ...]

_keys: dict[Command, tuple[str, float]] = {}  # Each has the time until which it is used.
_locks: dict[Command, Lock] = {}


def kept_key(command: Command) -> str | None:
    key, until = _keys.get(command, ("", 0))
    return key if key and monotonic() < until else None


def forget_key(command: Command) -> None:
    _keys.pop(command, None)


def fetch_key(command: Command) -> str:
    """Requests that come together share one run. The error never quotes the output, which may be a key."""
    with _locks.setdefault(command, Lock()):
        if key := kept_key(command):
            return key
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_SECONDS, check=True
            )
        except OSError as error:
            raise _failed(f"could not be started ({error.strerror})") from None
        except subprocess.TimeoutExpired:
            raise _failed(f"took over {_COMMAND_SECONDS} seconds") from None
        except subprocess.CalledProcessError as error:
            raise _failed(f"exited with status {error.returncode}") from None
        key = done.stdout.decode("utf-8-sig", "replace").strip()
        if not (key and fits_header(key)):
            raise _failed("must print the key alone, on one line")
        _keys[command] = key, monotonic() + _KEPT_SECONDS
        return key


def _failed(how: str) -> ApiError:
    return ApiError.of(Failure(BROKEN, f"The command for the provider's key {how}."))
