"""A tool step and then a second turn, with openai-agents. usage: python agents_history.py chain|session"""

import asyncio
import sys

from agents import Agent, OpenAIConversationsSession, Runner, function_tool


@function_tool
def look() -> str:
    """Look around."""
    return "a cat"


async def main(way):
    agent = Agent(name="Looker", model="deepseek-chat", tools=[look])
    options = (
        {"auto_previous_response_id": True} if way == "chain" else {"session": OpenAIConversationsSession()}
    )
    first = await Runner.run(agent, "What is there?", **options)
    if way == "chain":
        options["previous_response_id"] = first.last_response_id
    second = Runner.run_streamed(agent, "And now?", **options)
    async for _ in second.stream_events():
        pass
    print(second.final_output)


asyncio.run(main(sys.argv[1]))
