"""Where `serve` writes its log."""

import logging
import time


class _Stamped(logging.Formatter):
    """The time, then the message. The time is formatted once a second."""

    _second = 0
    _stamp = ""

    def format(self, record: logging.LogRecord) -> str:
        if (second := int(record.created)) != self._second:
            self._second, self._stamp = second, time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(second))
        return f"{self._stamp} {super().format(record) if record.exc_info else record.getMessage()}"


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Stamped())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("streamfsm").setLevel(level.upper())
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
