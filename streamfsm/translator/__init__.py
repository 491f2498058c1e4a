"""The first level: one stream, from the upstream's bytes to the client's."""

from streamfsm.translator.translator import Translator

__all__ = ["Translator"]
