"""What must hold for any text from a model, and for any configuration file."""

import json
import tempfile
from contextlib import suppress

from fuzz.options import Options
from streamfsm import Recovery
from streamfsm.core.arguments import normalise
from streamfsm.core.failure import ApiError
from streamfsm.filters.markup import MarkupReader
from streamfsm.gateway.routing import Router
from streamfsm.server.config_file import load_config
from tests.filters.samples import SCHEMAS

_ENVIRONMENT = {"KEY": "secret-one", "OTHER_KEY": "secret-two"}


def markup(data: bytes) -> None:
    """The split changes nothing, nothing is lost, and a call is a declared tool with a JSON object."""
    options = Options(data)
    text, has_thoughts, size = (
        options.body.decode(errors="replace"),
        options.flag(),
        options.pick(*range(1, 9)),
    )

    def read(pieces, is_finished):
        thoughts = []
        reader = MarkupReader(SCHEMAS, thoughts.append if has_thoughts else None)
        said = "".join(map(reader.feed, pieces))
        rest, markup, calls = reader.finish() if is_finished else (reader.flush(), "", [])
        return said + rest + ("" if calls else markup), calls, "".join(thoughts)

    said, calls, _ = whole = read([text], True)
    assert read([text[at : at + size] for at in range(0, len(text), size)], True) == whole
    assert all(name in SCHEMAS and _is_object(arguments) for name, arguments in calls)
    if not has_thoughts:
        assert read(text, False)[0] == text
        assert text.startswith(said) and (calls or said == text)


def arguments(data: bytes) -> None:
    """What is mended is a JSON object."""
    if mended := normalise(Options(data).body.decode(errors="replace"), SCHEMAS["grep"]):
        assert _is_object(mended[0])


def _is_object(text: str) -> bool:
    return isinstance(json.loads(text.encode(), parse_int=str), dict)


def configuration(data: bytes) -> None:
    """A file is refused in one line that shows no key, or else each of its models can be asked."""
    text = Options(data).body
    with suppress(ValueError, AttributeError, RecursionError):
        text = "\n".join(_pairs(json.loads(text))).encode()
    with tempfile.NamedTemporaryFile(suffix=".toml") as file:
        file.write(text)
        file.flush()
        try:
            config = load_config(file.name, _ENVIRONMENT)
        except ValueError as error:
            assert str(error).isprintable() and "secret-" not in str(error)
            return
    for model in [*config.models, "a-haiku"]:
        body = {"model": model, "input": "Hi"}
        with suppress(ApiError):
            for target in Router(config).route(None, model).targets:
                request = Recovery(body, [target]).next_request()
                json.loads(request.content)
                assert all(map(str.isprintable, [request.url, *request.headers, *request.headers.values()]))


def _pairs(table: dict) -> list[str]:
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items() if value is not None]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
