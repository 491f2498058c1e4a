"""A custom tool's free text is kept in a one-string JSON object, as most upstreams write it."""

from msgspec.json import encode

from streamfsm.core.context import CUSTOM_INPUT

# For readers whose upstream sends the text bare: these two around `wrap` of each fragment.
WRAPPER_OPEN, WRAPPER_CLOSE = f'{{"{CUSTOM_INPUT}":"', '"}'


def wrap(fragment: str) -> str:
    return encode(fragment)[1:-1].decode()


def unwrap(arguments: str) -> str | None:
    """The whole text, or None if the wrapper is unclosed or holds no single string."""
    from streamfsm.machine.unwrapping import whole_input  # only those with such a tool pay for it

    return whole_input(arguments)
