import pytest

from streamfsm import convert_request
from tests.request.choice_table import (
    MODES,
    SPELLINGS,
    TOOLS,
    convert,
    dialect,
    markdown,
    profile,
)
from tests.request.support import codes, minimal

# What each mode becomes where it has no form: the nearest mode, and the note.
FALLBACKS = {
    "required": ("auto", "force_relaxed"),
    "auto, subset": ("auto", "narrowed_tools"),
    "required, subset": ("required", "narrowed_tools"),
    **{f"{mode}, serial": (mode, "dropped") for mode in ("auto", "required", "one tool")},
}
CHOICE_KEYS = {"tool_choice", "parallel_tool_calls", "function_call", "toolConfig"}


@pytest.mark.parametrize("target", SPELLINGS)
@pytest.mark.parametrize(("mode", "source"), [(mode, source) for mode in MODES for source in MODES[mode]])
def test_every_mode_from_every_spelling_to_every_other(mode, source, target):
    nearest, notes = mode, []
    while target not in MODES[nearest]:
        nearest, code = FALLBACKS[nearest]
        notes.append(code)
    choice = convert(MODES[mode][source], source, target)
    assert (choice.fields, codes(choice)) == (MODES[nearest][target], notes)
    assert choice.tools == (["a", "b"] if "narrowed_tools" in notes else None)

    body = minimal(source, TOOLS, **MODES[mode][source])
    whole = convert_request(body, dialect(source), dialect(target), profile(target)).body
    assert {key: whole[key] for key in whole.keys() & CHOICE_KEYS} == choice.fields
    assert target == "gemini" or len(whole.get("tools") or whole["functions"]) == len(choice.tools or TOOLS)


def test_the_printed_table_has_a_row_for_each_choice():
    assert [row.split(" | ")[0] for row in markdown().splitlines()[2:]] == [f"| {mode}" for mode in MODES]
