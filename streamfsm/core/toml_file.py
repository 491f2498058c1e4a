"""TOML as people really save it. Profiles and configurations are both read here."""

import json
import re
import tomllib
from io import StringIO
from typing import Any

_PLACE = re.compile(r"at line (\d+), column (\d+)")
# These come with text that was copied from a web page or a chat, and tomllib gives only their position.
_PASTED = {
    "```": "a Markdown fence",
    "\N{NO-BREAK SPACE}": "a no-break space",
    "\N{ZERO WIDTH SPACE}": "a zero-width space",
    "\N{LEFT DOUBLE QUOTATION MARK}": "a curly quotation mark",
}


def parse_toml(data: bytes) -> dict[str, Any]:
    """Read UTF-8 or UTF-16, with any line ends. The ValueError for anything else names the cause."""
    try:
        text = StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
        return tomllib.loads(text)
    except UnicodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it nests too deep") from None
    except tomllib.TOMLDecodeError as error:
        place = _PLACE.search(str(error))
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
        found = next((name for start, name in _PASTED.items() if rest.startswith(start)), None)
        raise ValueError(f"{error}: that is {found}" if found else str(error)) from None
