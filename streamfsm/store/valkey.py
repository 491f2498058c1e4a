"""A store in Valkey or Redis, for replicas to share. Needs the `valkey` extra."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import valkey
from msgspec.json import encode

from streamfsm.core.urls import split_url
from streamfsm.state import StoreError
from streamfsm.store.bounds import DAYS, MAX_BYTES, TIMEOUT, BoundedStore

_PREFIX = "streamfsm:1:"
_EXPIRY, _SIZES = _PREFIX + "expiry", _PREFIX + "sizes"
# The server expires entries by itself. `expiry` and `sizes` only serve the cap. Times are milliseconds on
# the server's clock, so that the replicas' clocks do not matter. An empty value stands for none.
_WRITE = """
local prefix, lifetime, cap, expected = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local expiry, sizes, first_entry = KEYS[1], KEYS[2], 6 + 2 * expected
for i = 6, first_entry - 1, 2 do
  local value = redis.call('GET', prefix .. ARGV[i])
  if (value and '=' .. value or '') ~= ARGV[i + 1] then return 0 end
end
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
-- At its maxmemory the server judges a script by its first write, so one that deletes begins by deleting.
for i = first_entry, #ARGV, 3 do
  if ARGV[i + 1] == '0' then redis.call('DEL', prefix .. ARGV[i]) end
end
local total = redis.call('HINCRBY', sizes, '', 0)
local function remove(key)
  total = total - (redis.call('HGET', sizes, key) or 0)
  redis.call('HDEL', sizes, key)
  redis.call('ZREM', expiry, key)
  redis.call('DEL', prefix .. key)
end
for _, key in ipairs(cjson.decode(ARGV[5])) do
  if redis.call('PEXPIRE', prefix .. key, ARGV[2]) == 1 then
    redis.call('ZADD', expiry, now + lifetime, key)
  end
end
for i = first_entry, #ARGV, 3 do
  local key, size = ARGV[i], tonumber(ARGV[i + 1])
  remove(key)
  if size > 0 then
    redis.call('SET', prefix .. key, ARGV[i + 2], 'PX', ARGV[2])
    redis.call('ZADD', expiry, now + lifetime + 0.001, key)
    redis.call('HSET', sizes, key, size)
    total = total + size
  end
end
for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiry, 0, now, 'LIMIT', 0, 1000)) do remove(key) end
while total > cap do
  local oldest = redis.call('ZRANGE', expiry, 0, 0)[1]
  if oldest then remove(oldest) else total = 0 end
end
redis.call('HSET', sizes, '', string.format('%d', total))
return 1
"""


class ValkeyStore(BoundedStore):
    """A store in Valkey or Redis.

    `url` is valkey://, valkeys://, redis:// or rediss://. It connects at first use.
    """

    def __init__(
        self, url: str, *, days: float = DAYS, max_bytes: int = MAX_BYTES, timeout: float = TIMEOUT
    ) -> None:
        super().__init__(days, max_bytes)
        self._timeout = timeout
        split_url(url)
        try:
            self._client = valkey.Valkey.from_url(url, socket_timeout=timeout, socket_connect_timeout=timeout)
        except ValueError:  # its message may quote the password
            raise ValueError("the store's URL is not valid: write valkey://HOST:PORT/DATABASE") from None
        self._write = self._client.register_script(_WRITE)

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._connected():
            return self._client.mget([_PREFIX + key for key in keys]) if keys else []  # type: ignore[return-value]

    def sizes(self, keys: Sequence[str]) -> list[int]:
        with self._connected():
            found = self._client.hmget(_SIZES, list(keys)) if keys else []
        return [int(size or 0) for size in found]  # type: ignore[union-attr]

    def write(
        self,
        entries: Mapping[str, bytes | None],
        renew: Sequence[str] = (),
        expect: Mapping[str, bytes | None] | None = None,
    ) -> bool:
        sizes, expect = self._sizes(entries), expect or {}
        lifetime = math.ceil(self.lifetime * 1000)
        arguments: list[str | bytes | int] = [_PREFIX, lifetime, self.max_bytes, len(expect), encode(renew)]
        for key, value in expect.items():
            arguments += key, b"" if value is None else b"=" + value
        for key, value in entries.items():
            arguments += key, sizes.get(key, 0), value or b""
        with self._connected():
            try:
                return bool(self._write([_EXPIRY, _SIZES], arguments))
            except valkey.ResponseError as error:
                if not (isinstance(error, valkey.ReadOnlyError) or "READONLY" in str(error)):
                    raise
            # After a failover the kept connections lead to a replica, and the address to the new primary.
            self._client.connection_pool.disconnect(inuse_connections=False)
            return bool(self._write([_EXPIRY, _SIZES], arguments))

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        self._check_rest()
        try:
            yield
        except valkey.TimeoutError as error:
            raise self._timed_out(self._timeout) from error
        except valkey.AuthenticationError as error:
            raise StoreError("its server refuses the password") from error
        except valkey.ConnectionError as error:
            raise StoreError("its server cannot be reached") from error
        except valkey.ValkeyError as error:
            raise StoreError(f"its server says {str(error)[:200]!r}") from error
