"""How much input is accepted."""

import sys

from msgspec import Struct
from msgspec.structs import force_setattr

MIB = 1 << 20

# A wheel's build reads these two names in annotations, and compiles them to C's size and char types.
Size = int
Byte = int
LARGEST_SIZE = sys.maxsize // 4


class Limits(Struct, frozen=True, kw_only=True):
    """A stream past a limit ends as failed, and a request past one is refused."""

    max_event_bytes: int = 16 * MIB
    max_output_bytes: int = 64 * MIB
    max_calls: int = 1024
    max_depth: int = 200
    max_request_bytes: int = 64 * MIB
    max_conversation_items: int = 20_000

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if not (isinstance(value, int | float) and value >= 1 and value % 1 == 0):
                raise ValueError(f"{name} must be a whole number, at least 1")
            force_setattr(self, name, int(value))  # Compiled code takes no float, not even 1e6.


DEFAULT_LIMITS = Limits()
