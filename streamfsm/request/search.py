"""Side requests: Claude Code and Gemini CLI search the web by sending a query and the provider's search tool.

With that tool dropped the model would invent results, and the client would show them as real.
"""

from streamfsm.request.model import Message, Request, Text


def side_query(request: Request) -> str | None:
    """The user's text, if the request is one message and one hosted tool that reads the web."""
    search = request.search
    if search is None or request.hosted_tools != 1 or not all(tool.hosted for tool in request.tools):
        return None
    said = [item for item in request.history if not (isinstance(item, Message) and item.role == "system")]
    if len(said) != 1 or not isinstance(said[0], Message) or request.choice.mode == "none" or request.output:
        return None
    return "\n".join(part.text for part in said[0].parts if isinstance(part, Text))
