"""An embedder's own filters."""

from msgspec import Struct


class ToolCall(Struct, frozen=True):
    """A whole call, as the client knows its tool. `arguments` is JSON text, or a custom tool's free text."""

    name: str
    arguments: str
    namespace: str | None = None


class Filter:
    """An embedder's hook into an answer's text and calls.

    Override what you need. An instance serves one answer. If it raises, the stream fails.
    """

    def rewrite(self, text: str, kind: str) -> str:
        """What to send in place of a delta of "text", "reasoning" or "refusal". You may hold some back."""
        return text

    def flush(self, kind: str) -> str:
        """That run of deltas is over: return what you held back."""
        return ""

    def review(self, call: ToolCall) -> ToolCall | None:
        """The call to release, or None to veto it. Overriding this turns `calls="streamed"` off."""
        return call
