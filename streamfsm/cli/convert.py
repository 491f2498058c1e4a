"""`streamfsm convert`: a client's request body in, the upstream's out."""

import re
from typing import BinaryIO

import click
import msgspec

from streamfsm.cli.common import PROFILE, Unreadable, client_option, file_argument, report_notes
from streamfsm.core.limits import DEFAULT_LIMITS
from streamfsm.core.names import DialectName
from streamfsm.core.text import printable
from streamfsm.dialects import DIALECTS
from streamfsm.exchange import RequestError, convert_request
from streamfsm.profiles import Profile

# JSON leaves these as they are, and a terminal acts on them. Escaped, they are the same JSON.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@click.command()
@file_argument
@client_option
@click.option(
    "--upstream", type=click.Choice(DIALECTS), help="The upstream's dialect.  [default: the profile's]"
)
@click.option(
    "--profile",
    type=PROFILE,
    metavar="NAME",
    default="default",
    show_default=True,
    help="A provider's name, or a TOML file.",
)
@click.option("--model", help="The model to ask for, in place of the request's.")
@click.option("--strict", is_flag=True, help="Refuse a request that would lose anything.")
@click.option("--reset-tool-choice", is_flag=True, help="Lift a force that the last turn has answered.")
@click.option("--cache-prompt", is_flag=True, help="Place cache breakpoints for an Anthropic upstream.")
def convert(
    file: BinaryIO,
    client: DialectName,
    upstream: DialectName | None,
    profile: Profile,
    model: str | None,
    strict: bool,
    reset_tool_choice: bool,
    cache_prompt: bool,
) -> None:
    """Convert the request body in FILE, or on standard input, for an upstream.

    Prints the upstream's body, with notes on standard error. Exits with 5 if the request is refused.
    """
    body = file.read(DEFAULT_LIMITS.max_request_bytes + 1)
    try:
        exchange = convert_request(
            body,
            client,
            upstream,
            profile,
            model,
            strict=strict,
            reset_tool_choice=reset_tool_choice,
            cache_prompt=cache_prompt,
        )
    except RequestError as error:
        raise Unreadable(printable(error.message)) from None
    text = msgspec.json.format(msgspec.json.encode(exchange.body)).decode()
    click.echo(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())
    report_notes(exchange.notes)
