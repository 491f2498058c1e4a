"""The markup of each family of models.

In a template `~` is optional white space, `¦` is DeepSeek's bar, `$name` is the tool's name, `$key` and
`$type` are an argument's, and `$word` is any word. What follows `^` must be there, but is the next part's.
"""

from itertools import product

from streamfsm.filters.markup import bodies
from streamfsm.filters.markup.bodies import BodyReader, NestedElements, TaggedValues
from streamfsm.filters.markup.cursor import Markers

# Tokens that end a model's turn. A server that keeps special tokens in the text may keep these too.
_TURN_ENDS = (
    "<|im_end|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eom|>",
    "<|eot|>",
    "<|observation|>",
    "<¦end▁of▁sentence¦>",
    "</s>",
    "<|tool_response>",
    "<start_function_response>",
    "<end_of_turn>",
)


class Family:
    """A call is a head, a body and a tail. Models drop what wraps their calls, so that is optional."""

    def __init__(
        self,
        *heads: str,
        body: BodyReader,
        tails: tuple[str, ...] = (),
        before: tuple[str, ...] = (),
        after: tuple[str, ...] = (),
    ) -> None:
        self.heads = (*(f"{opener}~{head}" for opener, head in product(before, heads)), *heads)
        self.body = body
        self.tails = Markers(*tails)
        self.after = Markers(*after, *_TURN_ENDS)


def _tagged(
    *heads: str,
    values: tuple[str, ...],
    value_end: str,
    tail: str,
    before: tuple[str, ...] = (),
    after: tuple[str, ...] = (),
    padding: str = "",
) -> Family:
    body = TaggedValues(heads, values, value_end, tail, padding)
    return Family(*heads, body=body, tails=(tail,), before=before, after=after)


_DEEPSEEK_CALLS = {"before": ("<¦tool▁calls▁begin¦>",), "after": ("<¦tool▁calls▁end¦>",)}
_DSML_WRAPPERS = ("function_calls", "tool_calls", "calls")
_M3 = "]<]minimax[>["
_HARMONY_FORMATS = ("", "<|constrain|>~$word~", "$word~")

FAMILIES = {
    "Hermes": Family("<tool_call>~^{", "<tool_call>~^[", body=bodies.call_objects, tails=("</tool_call>",)),
    # With a JSON object for its body, this is also one of Llama's forms.
    "Qwen3-Coder": _tagged(
        "<function=$name>",
        values=("<parameter=$key>",),
        value_end="</parameter>",
        tail="</function>",
        before=("<tool_call>",),
        after=("</tool_call>",),
        padding="\n",
    ),
    "GLM": _tagged(
        "<tool_call>~$name~^<arg_key>",
        "<tool_call>~$name~^</tool_call>",
        values=("<arg_key>$key</arg_key>~<arg_value>",),
        value_end="</arg_value>",
        tail="</tool_call>",
    ),
    "DeepSeek V3": Family(
        "<¦tool▁call▁begin¦>~function<¦tool▁sep¦>$name~```json",
        body=bodies.json_arguments,
        tails=("```~<¦tool▁call▁end¦>",),
        **_DEEPSEEK_CALLS,
    ),
    "DeepSeek V3.1": Family(
        "<¦tool▁call▁begin¦>~function<¦tool▁sep¦>$name~^{",
        "<¦tool▁call▁begin¦>~$name~<¦tool▁sep¦>",
        body=bodies.json_arguments,
        tails=("<¦tool▁call▁end¦>",),
        **_DEEPSEEK_CALLS,
    ),
    "DSML": _tagged(
        '<¦DSML¦~invoke name="$name"~>',
        values=('<¦DSML¦~parameter name="$key" string="$type"~>', '<¦DSML¦~parameter name="$key"~>'),
        value_end="</¦DSML¦~parameter>",
        tail="</¦DSML¦~invoke>",
        before=tuple(f"<¦DSML¦~{wrapper}>" for wrapper in _DSML_WRAPPERS),
        after=tuple(f"</¦DSML¦~{wrapper}>" for wrapper in _DSML_WRAPPERS),
    ),
    "Kimi K2": Family(
        "<|tool_call_begin|>~$name:$word~<|tool_call_argument_begin|>",
        "<|tool_call_begin|>~$name~<|tool_call_argument_begin|>",
        body=bodies.json_arguments,
        tails=("<|tool_call_end|>",),
        before=("<|tool_calls_section_begin|>",),
        after=("<|tool_calls_section_end|>",),
    ),
    "Kimi K3": _tagged(
        '<|open|>call tool="$name" index="$word"<|sep|>',
        '<|open|>call tool="$name"<|sep|>',
        values=('<|open|>argument key="$key" type="$type"<|sep|>', '<|open|>argument key="$key"<|sep|>'),
        value_end="<|close|>argument<|sep|>",
        tail="<|close|>call<|sep|>",
        before=("<|open|>tools<|sep|>",),
        after=("<|close|>tools<|sep|>",),
    ),
    "MiniMax M2": _tagged(
        '<invoke name="$name">',
        values=('<parameter name="$key">',),
        value_end="</parameter>",
        tail="</invoke>",
        before=("<minimax:tool_call>",),
        after=("</minimax:tool_call>",),
    ),
    "MiniMax M3": Family(
        f'{_M3}<invoke name="$name">',
        body=NestedElements(_M3),
        before=(f"{_M3}<tool_call>",),
        after=(f"{_M3}</tool_call>",),
    ),
    "Mistral, old": Family("[TOOL_CALLS]~^[~{", "[TOOL_CALLS]~^{", body=bodies.call_objects),
    "Mistral": Family(
        "[TOOL_CALLS]~$name~[ARGS]",
        "[TOOL_CALLS]~$name[CALL_ID]$word[ARGS]",
        "[TOOL_CALLS]~$name~^{",
        body=bodies.json_arguments,
    ),
    "Llama 3": Family("<|python_tag|>~^{", "<|python_tag|>~^[~{", body=bodies.call_objects),
    "Llama 3.2": Family("<|python_tag|>~[~^$name(", body=bodies.python_calls),
    "Llama 4": Family("<|python_start|>~[~^$name(", body=bodies.python_calls, tails=("<|python_end|>",)),
    "gpt-oss": Family(
        *(f"<|channel|>$word~to=$name~{form}<|message|>" for form in _HARMONY_FORMATS),
        body=bodies.json_arguments,
        before=("<|start|>assistant",),
        after=("<|call|>", "<|end|>"),
    ),
    "gpt-oss, recipient first": Family(
        *(f"<|start|>assistant~to=$name~<|channel|>$word~{form}<|message|>" for form in _HARMONY_FORMATS),
        body=bodies.json_arguments,
        after=("<|call|>", "<|end|>"),
    ),
    "Gemma 4": Family("<|tool_call>~call:$name~^{", body=bodies.gemma_arguments, tails=("<tool_call|>",)),
    "FunctionGemma": Family(
        "<start_function_call>~call:$name~^{", body=bodies.gemma_arguments, tails=("<end_function_call>",)
    ),
}

BY_HEAD = {head: family for family in FAMILIES.values() for head in family.heads}

# gpt-oss's messages without a recipient, and whether each is reasoning.
CHANNELS = {
    f"{start}<|channel|>{channel}~<|message|>": channel == "analysis"
    for start, channel in product(("<|start|>assistant~", ""), ("analysis", "commentary", "final"))
}
CHANNEL_ENDS = ("<|end|>", "<|return|>")
