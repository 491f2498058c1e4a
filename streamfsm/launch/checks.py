"""What would make an agent's first request fail, found before the agent starts."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from streamfsm.core.failure import ApiError
from streamfsm.core.text import suggestion
from streamfsm.gateway.config import Config
from streamfsm.launch.agent import Agent, CannotLaunch
from streamfsm.launch.models import ModelListing, with_command_key
from streamfsm.recovery import Recovery, Target
from streamfsm.server.http_client.pool import Pool
from streamfsm.server.http_client.request import fetch

_TRIAL = {"input": "Hi", "max_output_tokens": 16, "stream": True}
_TRIAL_SECONDS = 15
_LONGEST_QUOTE = 200


async def check_key_and_model(
    pool: Pool, targets: Sequence[Target], surveys: dict[str, ModelListing]
) -> None:
    """Raises `CannotLaunch` if every target refuses its key or its model.

    A list alone proves neither: a key may be barred from only the list, and servers take names that they do
    not list. So where the list gives cause for doubt, one tiny request decides.
    """
    faults = []
    for target in targets:
        listing = surveys[target.url]
        is_in_doubt = listing.refusal or (listing.windows and target.model not in listing.windows)
        fault = listing.obstacle or (await _refusal(pool, target, listing) if is_in_doubt else "")
        if not fault:
            return
        faults.append(fault)
    raise CannotLaunch(faults[0])


async def _refusal(pool: Pool, target: Target, listing: ModelListing) -> str:
    trial = Recovery(_TRIAL, [await with_command_key(target)], attempts=1)
    try:
        outgoing = trial.next_request()
        assert outgoing is not None
        async with asyncio.timeout(_TRIAL_SECONDS):
            answer = await fetch(pool, outgoing.url, outgoing.headers, outgoing.content, _TRIAL_SECONDS)
    except (ApiError, TimeoutError):
        return ""
    trial.begin(answer.status, answer.headers)
    trial.feed(answer.body)
    trial.close()
    if trial.failure is None:
        return ""
    said = " ".join(trial.failure.message.split())[:_LONGEST_QUOTE]
    if listing.refusal:  # Gemini and xAI answer a wrong key with 400.
        is_about_key = answer.status in (401, 403) or (answer.status == 400 and "key" in said.lower())
    else:
        is_about_key = answer.status == 401
    if is_about_key:
        return f"The key for {target} was refused (HTTP {answer.status}): {said}"
    if listing.windows and answer.status in (400, 404, 422) and "model" in said.lower():
        hint = suggestion(target.model or "", listing.windows)
        return f"The provider has no model {target.model!r}.{hint} It says: {said}"
    return ""


def check_spelling(name: str, config: Config, known: Sequence[str]) -> None:
    """A name that the agent is given would, if mistyped, be answered and billed as the starting model."""
    routes = {pattern: targets for pattern, targets in config.routes.items() if pattern != "*"}
    is_served = name in known or replace(config, routes=routes, for_any_name=()).find(name)
    if not is_served and (hint := suggestion(name, known)):
        raise CannotLaunch(f"There is no model {name!r}.{hint}")


def window_fault(agent: Agent, model: str, window: int | None) -> str:
    """Why that window is of no use to that agent, or nothing."""
    if window is None or window > agent.prompt_tokens:
        return ""
    return (
        f"{model} has a window of {window:,} tokens, and {agent.title}'s own prompt takes about "
        f"{agent.prompt_tokens:,}. Raise it (llama-server's -c, OLLAMA_CONTEXT_LENGTH), "
        "or insist with --context-window."
    )
