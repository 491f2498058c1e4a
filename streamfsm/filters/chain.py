"""Which filters an attempt's words pass, in order: cumulative text, think tags, calls written as text."""

from streamfsm.filters.think_tags import ThinkTags
from streamfsm.machine.answer import Answer
from streamfsm.machine.sink import Sink

MARKUP_ENDS = (">", "}", "]", ";", ",")  # how a call that is written as text can end


def attempt_filters(sink: Sink, answer: Answer, think_tags: bool, starts_in_think: bool) -> Sink:
    """The rare ones are imported only when they are needed."""
    context = answer.context
    if context.text_calls and context.schemas:
        from streamfsm.filters.text_calls import TextCalls

        sink = TextCalls(sink, answer)
    if think_tags or starts_in_think:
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
