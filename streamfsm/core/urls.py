"""The one join of a provider's base URL and a path."""


def join_url(base_url: str, path: str, other_base: str = "") -> str:
    """A query in either is kept. `other_base` takes the place of the base URL's `/v1`."""
    address, _, query = base_url.partition("#")[0].partition("?")
    address = address.rstrip("/")
    if other_base:
        address = address.removesuffix("/v1").removesuffix(other_base) + other_base
    return f"{address}{path}{'&' if '?' in path else '?'}{query}" if query else address + path
