"""The errors of the stateful API, in the protocol's own words."""

from streamfsm.core.failure import INVALID_REQUEST, SERVER_ERROR, Failure
from streamfsm.core.text import quoted
from streamfsm.exchange import RequestError

PARENT_NOT_FOUND = "previous_response_not_found"
STORE_UNAVAILABLE = "store_unavailable"


def state_error(param: str, message: str, status: int = 400, code: str = INVALID_REQUEST) -> RequestError:
    return RequestError.of(Failure(code, message, status), param)


def not_found(what: str, name: str, param: str = "") -> RequestError:
    return state_error(param, f"{what} with id {quoted(name)} not found.", 404, "not_found")


def parent_not_found(name: str, why: str = "") -> RequestError:
    message = f"Previous response with id {quoted(name)} not found. {why}".rstrip()
    return state_error("previous_response_id", message, 400, PARENT_NOT_FOUND)


def unavailable(why: object) -> RequestError:
    return state_error("", f"The response store is unavailable: {why}.", 503, STORE_UNAVAILABLE)


def invalid(param: str, wanted: str) -> RequestError:
    return RequestError(param, f"Expected {wanted}.")


def not_summarised(why: str) -> RequestError:
    return state_error("", f"The history could not be compacted: {why}", 502, SERVER_ERROR)
