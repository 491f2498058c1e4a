"""Small things about URLs and hosts."""

from functools import lru_cache
from urllib.parse import SplitResult, urlsplit


def join_url(base_url: str, path: str, other_base: str = "") -> str:
    """A query in either is kept. `other_base` takes the place of the base URL's `/v1`."""
    address, _, query = base_url.partition("#")[0].partition("?")
    address = address.rstrip("/")
    if other_base:
        address = address.removesuffix("/v1").removesuffix(other_base) + other_base
    return f"{address}{path}{'&' if '?' in path else '?'}{query}" if query else address + path


def split_url(url: str) -> SplitResult:
    """For a URL that may hold a password, which the errors of `urlsplit` would quote."""
    try:
        parts = urlsplit(url)
        if parts.port != 0 and "@" not in parts.path + parts.fragment + parts.query.partition("=")[0]:
            return parts
    except ValueError:
        pass
    raise ValueError("the URL is not valid; in a password, write / as %2F, ? as %3F and # as %23")


@lru_cache(64)
def is_loopback(host: str) -> bool:
    from ipaddress import ip_address  # Only servers come here, so the library does not load it.

    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
