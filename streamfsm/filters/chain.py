"""Which filters an attempt's text passes, in order: cumulative text, think tags, stops, calls as text."""

from streamfsm.filters.think_tags import ThinkTags
from streamfsm.machine.answer import Answer
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.sink import Sink

MARKUP_ENDS = (">", "}", "]", ";", ",")  # how a call that is written as text can end


def attempt_filters(
    attempt: Attempt, answer: Answer, think_tags: bool, starts_in_think: bool, prefill: str
) -> Sink:
    """The chain that ends in the attempt's sink. The rare filters are imported only when they are needed.

    `prefill` is the text that the attempt goes on from, after which a <think> tag is only text.
    """
    context, sink = answer.context, attempt.sink
    if context.text_calls and context.schemas:
        from streamfsm.filters.text_calls import TextCalls

        sink = TextCalls(sink, answer, prefill)
    if context.stop_sequences:
        from streamfsm.filters.stop_sequences import StopSequences

        sink = StopSequences(sink, answer, attempt)
    if (think_tags or starts_in_think) and not prefill:
        sink = ThinkTags(sink, answer, starts_in_think)
    if context.cumulative_text:
        from streamfsm.filters.cumulative import CumulativeText

        sink = CumulativeText(sink, answer)
    return sink


def note_missed_filters(answer: Answer) -> None:
    """Say if a completed answer looks as though a filter that is off should have been on."""
    if not answer.had_calls and answer.context.schemas and not answer.context.text_calls:
        text = answer.said("text")
        if text.rstrip().endswith(MARKUP_ENDS):
            from streamfsm.filters.text_calls import note_unread_calls

            note_unread_calls(text, answer)
