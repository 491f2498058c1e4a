"""Converting only what is new in a conversation that grows.

A body is cut into three (`layout`). Its *frame* is all but the turns from the model's first reply on, and is
read once (`frame`). Its older turns are converted once (`turns`). Only its last turns take the usual steps
(`reuse`). `cache` remembers all that for each conversation. A doubt at any point raises `NeedsWholeHistory`.
"""

from streamfsm.prefix_cache.cache import PREFIX_CACHE_BYTES, PrefixCache

__all__ = ["PREFIX_CACHE_BYTES", "PrefixCache"]
