"""Forms that both of OpenAI's dialects have: free-text tools and output formats."""

from streamfsm.core.context import CUSTOM_INPUT, ToolRef
from streamfsm.request.fields import Fields
from streamfsm.request.model import OutputFormat, Tool


def custom_tool(ref: ToolRef, tool: Fields, grammar: Fields, kept_whole: bool = False) -> Tool:
    """A free-text tool as a function of one string, its grammar shown since it can't be enforced."""
    description = tool.get("description", str) or ""
    description += f"\n\nPass the whole raw input as the string argument `{CUSTOM_INPUT}`."
    if definition := grammar.get("definition", str):
        description += f" It must match this {grammar.get('syntax', str) or 'formal'} grammar:\n{definition}"
        if not kept_whole:
            tool.context.notes.add(
                grammar.path, "changed", "The grammar is shown to the model, not enforced."
            )
    parameters = {
        "type": "object",
        "properties": {CUSTOM_INPUT: {"type": "string", "description": "The tool's raw input."}},
        "required": [CUSTOM_INPUT],
        "additionalProperties": False,
    }
    return Tool(ref, description.lstrip(), parameters, tool.path)


def read_output_format(kind: str, form: Fields) -> OutputFormat | None:
    """The fields that both of OpenAI's dialects use."""
    schema = form.need("schema", dict) if kind == "json_schema" else None
    output = OutputFormat(
        form.path, schema, form.get("name", str), form.get("description", str), form.get("strict", bool)
    )
    form.rest()
    return None if kind == "text" else output
