from anthropic import Anthropic, beta_tool

MODEL = {"model": "scripted", "max_tokens": 1000}


def converse(url, stream, prompts, shell):
    messages = Anthropic(base_url=url).beta.messages
    history = []
    for prompt in prompts:
        history.append({"role": "user", "content": prompt})
        runner = messages.tool_runner(
            **MODEL, messages=list(history), tools=[beta_tool(shell)], stream=stream
        )
        for step in runner:
            message = step.get_final_message() if stream else step
            history.append({"role": "assistant", "content": message.content})
            if message.stop_reason == "tool_use":
                history.append(runner.generate_tool_call_response())
        yield "".join(block.text for block in message.content if block.type == "text")


def report(url, stream, prompt, form):
    messages = Anthropic(base_url=url).messages
    request = {**MODEL, "messages": [{"role": "user", "content": prompt}], "output_format": form}
    if not stream:
        return messages.parse(**request).parsed_output
    with messages.stream(**request) as events:
        return events.get_final_message().parsed_output
