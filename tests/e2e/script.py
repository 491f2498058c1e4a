"""What a scripted model says, in no dialect."""

from dataclasses import dataclass

FINAL = "All steps are done."


@dataclass(frozen=True)
class Call:
    tool: str  # the end of the offered name, since a proxy may put a namespace before it
    arguments: dict | str  # a string is the input of a free-form tool
    result: str = ""  # must be in the result that the client sends back

    def bind(self, schemas):
        """The name and arguments that a model would write, given the offered {name: schema}."""
        names = [name for name in schemas if name == self.tool] or [
            name for name in schemas if name.endswith("_" + self.tool)
        ]
        assert len(names) == 1, f"{self.tool} is not one of the offered tools: {sorted(schemas)}"
        schema = schemas[names[0]]
        arguments = self.arguments
        if isinstance(arguments, str):
            (only,) = schema["properties"]
            arguments = {only: arguments}
        assert set(schema.get("required", ())) <= set(arguments) <= set(schema["properties"]), schema
        return names[0], arguments


@dataclass(frozen=True)
class Answer:
    """One turn, bound to the tools on offer."""

    turn: int
    calls: list[tuple[str, dict]]
    said: str = ""  # in place of the usual text

    @property
    def text(self):
        return self.said or (f"Working on step {self.turn}." if self.calls else FINAL)


def thought(turn):
    return f'Step {turn} needs "care" \N{EM DASH} so think.\n'


def pieces(text):
    """Fragments small enough to split escapes and keys."""
    return [text[start : start + 7] for start in range(0, len(text), 7)]
