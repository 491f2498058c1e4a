"""The errors of the stateful API, in the protocol's own words."""

from streamfsm.core.failure import INVALID_REQUEST, SERVER_ERROR, Failure
from streamfsm.exchange import RequestError
from streamfsm.request.notes import quoted

PARENT_NOT_FOUND = "previous_response_not_found"
STORE_UNAVAILABLE = "store_unavailable"


class StateError(RequestError):
    """A `RequestError` with a code of its own."""

    def __init__(self, param: str, message: str, status: int = 400, code: str = INVALID_REQUEST) -> None:
        super().__init__(param, message, status)
        self.message = message
        self.code = code
        self.headers: dict[str, str] = {}

    @property
    def failure(self) -> Failure:
        return Failure(self.code, self.message, self.status)


class Malformed(StateError):
    """The body, or one of its fields, is not of the right type."""


def not_found(what: str, name: str, param: str = "") -> StateError:
    return StateError(param, f"{what} with id {quoted(name)} not found.", 404, "not_found")


def parent_not_found(name: str, why: str = "") -> StateError:
    message = f"Previous response with id {quoted(name)} not found. {why}".rstrip()
    return StateError("previous_response_id", message, 400, PARENT_NOT_FOUND)


def unavailable(why: object) -> StateError:
    return StateError("", f"The response store is unavailable: {why}.", 503, STORE_UNAVAILABLE)


def invalid(param: str, wanted: str) -> StateError:
    return Malformed(param, f"{param}: Expected {wanted}.")


def not_summarised(why: str) -> StateError:
    return StateError("", f"The history could not be compacted: {why}", 502, SERVER_ERROR)
