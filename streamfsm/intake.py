"""Hand a translator whatever an upstream answered: a stream, one JSON body, or one JSON event a line."""

from streamfsm.core.failure import OVER_LIMIT, Failure
from streamfsm.framing.forms import Form, Sorter
from streamfsm.translator import Translator

_SSE = Form.SSE


class Intake:
    """One for each upstream answer."""

    __slots__ = ("_sorter", "_translator")

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self._sorter = Sorter()

    @property
    def is_stream(self) -> bool:
        """Once this is true, `feed` is the translator's own, which may then be called in its place."""
        return self._sorter.form is _SSE

    def feed(self, data: bytes) -> bytes:
        sorter, translator = self._sorter, self._translator
        if sorter.form is _SSE:
            return translator.feed(data)
        events = sorter.feed(bytes(data))
        if len(sorter.held) > (limit := translator.limits.max_output_bytes):
            sorter.held.clear()
            message = f"The upstream's answer is larger than max_output_bytes ({limit})."
            return translator.refuse(Failure(OVER_LIMIT, message))
        return translator.feed(events) if events else b""

    def close(self) -> bytes:
        """The body has ended."""
        rest = self._sorter.close()
        if self._sorter.form is Form.BODY:
            return self._translator.feed_response(rest)
        return self._translator.feed(rest) + self._translator.close() if rest else self._translator.close()
