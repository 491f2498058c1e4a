"""Bytes: SSE framing, telling a stream from a body, and the fast path."""
