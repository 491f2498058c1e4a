"""The strict Chat endpoint of the test kit, which shares no code with the converter."""

from streamfsm.testing import Rejected, check_request

__all__ = ["Rejected", "check_chat_request"]


def check_chat_request(body):
    check_request(body, "chat")
