"""The vendors' SDKs and openai-agents through the proxy, on a Chat upstream."""

import asyncio
from contextlib import suppress

import agents
import anthropic
import openai
import pytest
from google import genai

from tests.support.rig import ARGUMENTS, CALL, CALL_BEGUN, CALLING, DONE, HELLO, SCHEMA, chunk, whole

MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def url(upstream, proxy):
    """The upstream calls `weather`, and says "Hello" once it has the result."""

    def script(handler):
        answered = handler.body["messages"][-1]["role"] == "tool"
        if handler.body.get("stream"):
            handler.reply(HELLO if answered else CALLING)
        else:
            handler.reply(whole(content="Hello") if answered else whole("tool_calls", tool_calls=[CALL]))

    upstream.script = script
    return str(proxy().base_url).rstrip("/")


streaming_and_not = pytest.mark.parametrize("stream", [True, False])


@streaming_and_not
def test_openai_responses(url, upstream, stream):
    def ask(items):
        body = {
            "model": "m",
            "input": items,
            "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        }
        if not stream:
            return client.responses.create(**body)
        with client.responses.stream(**body) as events:
            return events.get_final_response()

    with openai.OpenAI(base_url=f"{url}/v1", api_key="k", _strict_response_validation=True) as client:
        [call] = ask(MESSAGES).output
        assert (call.name, call.arguments) == ("weather", ARGUMENTS)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
        final = ask([*MESSAGES, call, result])
    assert (final.output_text, final.usage.total_tokens) == ("Hello", 10)
    assert upstream.seen[-1].body["messages"][-1]["content"] == "Sunny"


def run_agent(url, stream, cities):
    @agents.function_tool
    def weather(city: str) -> str:
        cities.append(city)
        return "Sunny"

    async def main():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
            agent = agents.Agent("a", model=agents.OpenAIResponsesModel("m", client), tools=[weather])
            if not stream:
                return await agents.Runner.run(agent, "Hi", max_turns=2)
            result = agents.Runner.run_streamed(agent, "Hi", max_turns=2)
            async for _ in result.stream_events():
                pass
            return result

    agents.set_tracing_disabled(True)
    return asyncio.run(main()).final_output


@streaming_and_not
def test_openai_agents_runs_a_tool_and_finishes(url, stream):
    cities = []
    assert (run_agent(url, stream, cities), cities) == ("Hello", ["Paris"])


@streaming_and_not
@pytest.mark.parametrize("end", [b"", chunk("length") + DONE], ids=["cut", "length"])
def test_openai_agents_runs_nothing_from_an_unfinished_answer(url, upstream, stream, end):
    upstream.answers(CALL_BEGUN + end)
    cities = []
    with suppress(agents.AgentsException, openai.APIError):
        run_agent(url, stream, cities)
    assert upstream.seen and cities == []


@streaming_and_not
def test_openai_chat(url, stream):
    body = {"model": "m", "messages": MESSAGES}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
        if stream:
            with client.chat.completions.stream(**body) as events:
                completion = events.get_final_completion()
        else:
            completion = client.chat.completions.create(**body)
    assert completion.choices[0].message.tool_calls[0].function.arguments == ARGUMENTS


@streaming_and_not
def test_anthropic(url, stream):
    body = {"model": "m", "messages": MESSAGES, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    with anthropic.Anthropic(base_url=url, api_key="k") as client:
        assert client.messages.count_tokens(**body).input_tokens > 0
        if stream:
            with client.messages.stream(max_tokens=99, **body) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(max_tokens=99, **body)
    assert (message.stop_reason, message.content[0].input) == ("tool_use", {"city": "Paris"})


@streaming_and_not
def test_google_genai(url, stream):
    body = {"model": "m", "contents": "Hi"}
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": url}) as client:
        assert client.models.count_tokens(**body).total_tokens > 0
        models = client.models
        answers = (
            list(models.generate_content_stream(**body)) if stream else [models.generate_content(**body)]
        )
    assert [call.args for answer in answers for call in answer.function_calls or []] == [{"city": "Paris"}]
