"""An error as Responses clients expect it."""

from streamfsm.failure import openai_error_body as error_body

__all__ = ["error_body"]
