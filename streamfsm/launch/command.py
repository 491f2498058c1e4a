"""Any other program is given the variables that the vendors' SDKs read."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamfsm.launch.agent import Agent, Invocation, ProxyInfo

# Each would choose another server, or add a credential to the requests.
_REMOVED = (
    "ANTHROPIC_AUTH_TOKEN",
    "GOOGLE_GENAI_USE_ENTERPRISE",
    "GOOGLE_GENAI_USE_VERTEXAI",
)


def sdk_environment(proxy: ProxyInfo, given: dict[str, str]) -> dict[str, str]:
    keys = "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"
    return {
        **{name: value for name, value in given.items() if name not in _REMOVED},
        **dict.fromkeys(keys, proxy.token),
        # LiteLLM and LangChain read the names that end in API_BASE.
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{proxy.url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "GOOGLE_GEMINI_BASE_URL"), proxy.url),
        **dict.fromkeys(("OPENAI_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL"), proxy.models[0].name),
        # The Agents SDK would send its traces, with the tools' inputs, to OpenAI whatever its base URL is.
        "OPENAI_AGENTS_DISABLE_TRACING": given.get("OPENAI_AGENTS_DISABLE_TRACING", "1"),
    }


@contextmanager
def _prepare(proxy: ProxyInfo, given: Invocation) -> Iterator[Invocation]:
    yield Invocation(given.arguments, sdk_environment(proxy, given.environment))


COMMAND = Agent("the command", "", (), _prepare)
