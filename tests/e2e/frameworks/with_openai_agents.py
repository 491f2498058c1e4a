import asyncio

from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


async def run(url, stream, history, **options):
    async with AsyncOpenAI(base_url=f"{url}/v1") as client:
        agent = Agent(name="cleaner", model=OpenAIResponsesModel("scripted", client), **options)
        if not stream:
            return await Runner.run(agent, history)
        result = Runner.run_streamed(agent, history)
        async for _ in result.stream_events():
            pass
        return result


def converse(url, stream, prompts, shell):
    history = []
    for prompt in prompts:
        history.append({"role": "user", "content": prompt})
        result = asyncio.run(run(url, stream, history, tools=[function_tool(shell)]))
        history = result.to_input_list()
        yield result.final_output


def report(url, stream, prompt, form):
    return asyncio.run(run(url, stream, prompt, output_type=form)).final_output
