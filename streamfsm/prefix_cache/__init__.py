"""Converting only what is new in a conversation that grows.

`layout` cuts a body into three. Its preamble, which is all but the turns from the model's first reply on, is
read once (`preamble`). Its older turns are converted once (`turns`). Only its last turns take the usual steps
(`reuse`). `cache` remembers all that for each conversation. A doubt at any point raises `NeedsWholeHistory`,
and the body is then converted whole.
"""

from streamfsm.prefix_cache.cache import PREFIX_CACHE_BYTES, PrefixCache

__all__ = ["PREFIX_CACHE_BYTES", "PrefixCache"]
