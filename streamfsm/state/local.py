"""Chains with `store: false`, which live and die with their socket."""

from msgspec import Raw, Struct

from streamfsm.state.gathering import Gatherer
from streamfsm.state.repository import History

_MOST_RESPONSES = 256


class ChainLink(Struct, eq=False):
    """One response of a chain: its own items, and its parent."""

    parent: "ChainLink | None"
    arrays: list[Raw]
    size: int
    is_warm_up: bool

    def history(self, gatherer: Gatherer) -> History:
        arrays: list[Raw] = []
        link: ChainLink | None = self
        while link:
            arrays += map(gatherer.add, reversed(link.arrays))
            link = link.parent
        return History(arrays[::-1], is_warm_up=self.is_warm_up)


class LocalChains:
    """The latest responses of one connection, as far as their histories fit in `max_bytes` together."""

    def __init__(self, max_bytes: int) -> None:
        self.size = 0  # At most so many bytes are held.
        self._max_bytes = max_bytes
        self._links: dict[str, ChainLink] = {}

    def find(self, response_id: str) -> ChainLink | None:
        return self._links.get(response_id)

    def forget(self, response_id: str | None) -> None:
        self._links.pop(response_id or "", None)

    def clear(self) -> None:
        self._links, self.size = {}, 0

    def keep(self, response_id: str, parent: ChainLink | None, arrays: list[Raw], is_warm_up: bool) -> None:
        self._links[response_id] = ChainLink(parent, arrays, sum(map(len, arrays)), is_warm_up)
        counted: set[ChainLink] = set()
        size = 0
        for age, (name, newest) in enumerate(reversed(list(self._links.items()))):
            link: ChainLink | None = newest
            while link and link not in counted:
                counted.add(link)
                size += link.size
                link = link.parent
            if age and (age >= _MOST_RESPONSES or size > self._max_bytes):
                self.forget(name)
            else:
                self.size = size
