"""The filters of an attempt's text, in order: cumulative text, think tags, stops, calls as text, a fence."""

from streamfsm.filters.think_tags import ThinkTags
from streamfsm.machine.attempt import Attempt
from streamfsm.machine.output import Output
from streamfsm.machine.sink import Sink

MARKUP_ENDS = (">", "}", "]", ";", ",")  # how a call that is written as text can end


def attempt_filters(
    attempt: Attempt, output: Output, think_tags: bool, starts_in_think: bool, prefill: str
) -> Sink:
    """The chain that ends in the attempt's sink. The rare filters are imported only when they are needed.

    `prefill` is the text that the attempt goes on from, after which a <think> tag is only text.
    """
    context, sink = output.context, attempt.sink
    if context.may_fence:  # It comes after calls as text, for which a fence means that they are quoted.
        from streamfsm.filters.fence import Fence

        sink = Fence(sink, output)
    if context.text_calls and context.schemas:
        from streamfsm.filters.text_calls import TextCalls

        sink = TextCalls(sink, output, prefill)
    if context.stop_sequences:
        from streamfsm.filters.stop_sequences import StopSequences

        sink = StopSequences(sink, output, attempt)
    if (think_tags or starts_in_think) and not prefill:
        sink = ThinkTags(sink, output, starts_in_think)
    if context.cumulative_text:
        from streamfsm.filters.cumulative import CumulativeText

        sink = CumulativeText(sink, output)
    return sink


def note_missed_filters(output: Output) -> None:
    """Say if a completed answer looks as though a filter that is off should have been on."""
    if not output.had_calls and output.context.schemas and not output.context.text_calls:
        text = output.text_of("text")
        if text.rstrip().endswith(MARKUP_ENDS):
            from streamfsm.filters.text_calls import note_unread_calls

            note_unread_calls(text, output)
