"""One call, or two, in each family's markup, and a way to run text through the reader."""

import json

from streamfsm.filters.markup import MarkupReader

SCHEMAS = {
    "grep": {
        "type": "object",
        "properties": {"pattern": {"type": "string"}, "limit": {"type": "integer"}},
    },
    "now": {"type": "object", "properties": {}},
}
GREP = ("grep", {"pattern": "a<b", "limit": 3})
NOW = ("now", {})
JSON = '{"pattern": "a<b", "limit": 3}'
BAR = "\uff5c"
M3 = "]<]minimax[>["


def deepseek(text):
    return text.replace("|", BAR).replace("_", "\u2581")


def dsml(wrapper="tool_calls", bar=BAR, gap=""):
    tag = f"{bar}DSML{bar}{gap}"
    calls = (
        f'<{tag}invoke name="grep">\n<{tag}parameter name="pattern" string="true">a<b</{tag}parameter>\n'
        f'<{tag}parameter name="limit" string="false">3</{tag}parameter>\n</{tag}invoke>\n'
        f'<{tag}invoke name="now">\n</{tag}invoke>'
    )
    return f"<{tag}{wrapper}>\n{calls}\n</{tag}{wrapper}>" if wrapper else calls


HERMES = f'<tool_call>\n{{"name": "grep", "arguments": {JSON}}}\n</tool_call>'
QWEN = (
    "<function=grep>\n<parameter=pattern>\na<b\n</parameter>\n<parameter=limit>\n3\n</parameter>\n</function>"
)

ONE_CALL = {
    "hermes": HERMES,
    "hermes, name last": f'<tool_call>{{"arguments": {JSON}, "name": "grep"}}</tool_call><|im_end|>',
    "hermes, encoded": f'<tool_call>{{"name": "grep", "arguments": {json.dumps(JSON)}}}</tool_call>',
    "qwen": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen, no opener": f"{QWEN}\n</tool_call>",
    "qwen, no wrapper": QWEN,
    "glm 4.5": "<tool_call>grep\n<arg_key>pattern</arg_key>\n<arg_value>a<b</arg_value>\n"
    "<arg_key>limit</arg_key>\n<arg_value>3</arg_value>\n</tool_call>",
    "dsml, json": f'<|DSML|invoke name="grep">\n{JSON}\n</|DSML|invoke>',
    "mistral, id": f"[TOOL_CALLS]grep[CALL_ID]a1B2c3D4e[ARGS]{JSON}",
    "llama function": f"<function=grep>{JSON}</function>",
    "llama 3.2": "<|python_tag|>[grep(pattern='a<b', limit=3)]<|eot_id|>",
    "harmony": "<|start|>assistant<|channel|>commentary to=functions.grep <|constrain|>json"
    f"<|message|>{JSON}<|call|>",
    "harmony, bare": f"<|channel|>analysis to=functions.grep<|message|>{JSON}",
    "harmony, recipient first": "<|start|>assistant to=functions.grep<|channel|>commentary json"
    f"<|message|>{JSON}<|call|>",
    "functiongemma": "<start_function_call>call:grep{pattern:<escape>a<b<escape>,limit:3}<end_function_call>",
}
TWO_CALLS = {
    "hermes twice": HERMES + '\n<tool_call>{"name": "now"}</tool_call>',
    "glm 5": "<tool_call>grep<arg_key>pattern</arg_key><arg_value>a<b</arg_value><arg_key>limit</arg_key>"
    "<arg_value>3</arg_value></tool_call><tool_call>now</tool_call>",
    "deepseek v3": deepseek(
        f"<|tool_calls_begin|><|tool_call_begin|>function<|tool_sep|>grep\n```json\n{JSON}\n```<|tool_call_end|>\n"
        "<|tool_call_begin|>function<|tool_sep|>now\n```json\n{}\n```<|tool_call_end|><|tool_calls_end|>"
    ),
    "deepseek v3.1": deepseek(
        f"<|tool_calls_begin|><|tool_call_begin|>grep<|tool_sep|>{JSON}<|tool_call_end|>"
        "<|tool_call_begin|>now<|tool_sep|>{}<|tool_call_end|><|tool_calls_end|><|end_of_sentence|>"
    ),
    "dsml v3.2": dsml("function_calls"),
    "dsml v4": dsml(),
    "dsml v4.1": dsml("calls", gap=" "),
    "dsml, no wrapper": dsml(""),
    "dsml, unclosed": dsml().rpartition("\n")[0],
    "dsml, doubled bars": dsml(bar=BAR * 2),
    "dsml, ascii bars": dsml(bar="|"),
    "dsml, double bars": dsml(bar="\u2016"),
    "kimi k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.grep:0<|tool_call_argument_begin|>"
    f"{JSON}<|tool_call_end|> <|tool_call_begin|> now:1 <|tool_call_argument_begin|> {{}} <|tool_call_end|>"
    "<|tool_calls_section_end|>",
    "kimi k3": '<|open|>tools<|sep|><|open|>call tool="grep" index="1"<|sep|>'
    '<|open|>argument key="pattern" type="string"<|sep|>a<b<|close|>argument<|sep|>'
    '<|open|>argument key="limit" type="number"<|sep|>3<|close|>argument<|sep|><|close|>call<|sep|>'
    '<|open|>call tool="now" index="2"<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
    "minimax m2": '<minimax:tool_call>\n<invoke name="grep">\n<parameter name="pattern">a<b</parameter>\n'
    '<parameter name="limit">3</parameter>\n</invoke>\n<invoke name="now"></invoke>\n</minimax:tool_call>',
    "minimax m3": f'{M3}<tool_call>\n{M3}<invoke name="grep">{M3}<pattern>a<b{M3}</pattern>{M3}<limit>3'
    f'{M3}</limit>{M3}</invoke>\n{M3}<invoke name="now">{M3}</invoke>\n{M3}</tool_call>',
    "mistral, old": f'[TOOL_CALLS] [{{"name": "grep", "arguments": {JSON}, "id": "a1B2c3D4e"}}, '
    '{"name": "now", "arguments": {}}]',
    "mistral": f"[TOOL_CALLS]grep[ARGS]{JSON}[TOOL_CALLS]now{{}}",
    "llama 3": f'<|python_tag|>{{"name": "grep", "parameters": {JSON}}}; {{"name": "now"}}',
    "llama 4": '<|python_start|>[grep(pattern="a<b", limit=3), now()]<|python_end|>',
    "gemma 4": '<|tool_call>call:grep{pattern:<|"|>a<b<|"|>,limit:3}<tool_call|>'
    "<|tool_call>call:now{}<tool_call|>",
}
SAMPLES = {name: (text, [GREP]) for name, text in ONE_CALL.items()}
SAMPLES |= {name: (text, [GREP, NOW]) for name, text in TWO_CALLS.items()}


def run(pieces, schemas=SCHEMAS):
    reader = MarkupReader(schemas)
    said = "".join(map(reader.feed, pieces))
    rest, markup, calls = reader.finish()
    return said + rest + ("" if calls else markup), [
        (name, json.loads(arguments)) for name, arguments in calls
    ]


def read(text, schemas=SCHEMAS):
    """The text and the calls, which must be the same whole and character by character."""
    result = run([text], schemas)
    assert run(text, schemas) == result
    return result
