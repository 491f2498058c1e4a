"""What must hold for any request from a client."""

import json
import re
from contextlib import suppress

from fuzz.options import FIXED, Options
from fuzz.streams import judge, result
from streamfsm import RequestError, convert_request, convert_tool_choice
from streamfsm.dialects import DIALECTS
from streamfsm.profiles import built_in


def request(client: str, data: bytes) -> None:
    """Any bytes give a RequestError, or a body of JSON whose answer can be translated."""
    options = Options(data)
    body = options.body
    settings = {
        "profile": options.pick(*built_in()),
        "strict": options.pick(*[False] * 7, True),
        "reset_tool_choice": options.flag(),
        "limits": options.limits(),
    }
    extra = {"model": options.pick("m", None), "cache_prompt": options.flag()}
    extra |= options.pick({}, {}, {"issuer": "a"}, {"continuing": "So far"})
    for upstream in DIALECTS:
        try:
            exchange = convert_request(body, client, upstream, **settings, **extra)
            json.dumps([exchange.body, exchange.path], allow_nan=False, ensure_ascii=False).encode()
            assert not re.search(r"[\x00-\x20#]|/\.\./", exchange.path), "the model escaped from the path"
            translator = exchange.translator(**FIXED)
            judge("", client, *result(translator, b""))
        except RequestError as error:
            json.dumps(error.body(client), ensure_ascii=False).encode()
    with suppress(RequestError):
        json.dumps(convert_tool_choice(body, client, options.pick(*DIALECTS), **settings).fields)
