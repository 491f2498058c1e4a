"""An HTTP/1.1 client for streams, on asyncio callbacks. It knows nothing of LLMs."""
