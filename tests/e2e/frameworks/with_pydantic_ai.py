import asyncio

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


async def watch(context, events):
    async for _ in events:
        pass


async def run(url, stream, prompt, history=None, **options):
    async with AsyncOpenAI(base_url=f"{url}/v1") as client:
        model = OpenAIResponsesModel("scripted", provider=OpenAIProvider(openai_client=client))
        # A handler is what makes it stream every step.
        handler = watch if stream else None
        return await Agent(model, **options).run(
            prompt, message_history=history, event_stream_handler=handler
        )


def converse(url, stream, prompts, shell):
    history = None
    for prompt in prompts:
        result = asyncio.run(run(url, stream, prompt, history, tools=[shell]))
        history = result.all_messages()
        yield result.output


def report(url, stream, prompt, form):
    return asyncio.run(run(url, stream, prompt, output_type=form)).output
