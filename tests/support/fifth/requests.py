"""Its requests: `turns` of a role and a text, and nothing else."""

from streamfsm.dialects.dialect import RequestReader, RequestWriter
from streamfsm.request.content import text_of
from streamfsm.request.model import Message, Reply, Text, ToolChoice
from streamfsm.request.names import NamingRules


def read_conversation(body, request):
    for turn in body.each("turns"):
        role = turn.one_of("role", ("system", "user", "assistant"))
        request.history.append(Message(role, [Text(turn.need("text", str))], turn.path))


def write_conversation(request, profile, notes):
    items = [item for turn in request.turns for item in (turn.items if isinstance(turn, Reply) else [turn])]
    turns = [{"role": m.role, "text": text_of(m.parts, notes)} for m in items if isinstance(m, Message)]
    return {"model": request.model, "turns": turns}


READER = RequestReader(
    history="turns",
    read_conversation=read_conversation,
    read_options=lambda body, request: body.rest(),
    read_choice=lambda body: ToolChoice(),
)
WRITER = RequestWriter(
    path=lambda request, profile: "/answer",
    naming=lambda profile: NamingRules(r"\w+", r".+"),
    write_conversation=write_conversation,
)
