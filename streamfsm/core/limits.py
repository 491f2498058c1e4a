"""How much input is accepted."""

import sys

from msgspec import Struct

MIB = 1 << 20

Size = int  # one that fits a machine word, so that compiled code can keep it in one
Byte = int  # the same for a char. In bytes, a number is found faster than bytes of one
LARGEST_SIZE = sys.maxsize // 4


class Limits(Struct, frozen=True, kw_only=True):
    """A stream past a limit ends as failed, and a request past one is refused."""

    max_event_bytes: int = 16 * MIB
    max_output_bytes: int = 64 * MIB
    max_calls: int = 1024
    max_depth: int = 200
    max_request_bytes: int = 64 * MIB

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")


DEFAULT_LIMITS = Limits()
