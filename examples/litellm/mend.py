"""One line that keeps a LiteLLM proxy from passing a cut answer off as whole. It needs streamfsm[httpx].

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... litellm --config examples/litellm/config.yaml

LiteLLM uses this client for `openai/` models only, and not for `hosted_vllm/` and its other prefixes.
"""

import httpx2
import litellm
from litellm.integrations.custom_logger import CustomLogger

from streamfsm.adapters.httpx import AsyncTranslatingTransport

litellm.aclient_session = httpx2.AsyncClient(transport=AsyncTranslatingTransport())  # This is the line.

callback = CustomLogger()  # It does nothing. Naming it in config.yaml makes each worker import this file.
