import json

from openai import OpenAI

COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "name": "shell", "parameters": COMMAND}]


def ask(url, stream, **request):
    responses = OpenAI(base_url=f"{url}/v1").responses
    if not stream:
        method = responses.parse if "text_format" in request else responses.create
        return method(model="scripted", **request)
    with responses.stream(model="scripted", **request) as events:
        return events.get_final_response()


def converse(url, stream, prompts, shell):
    history = []
    for prompt in prompts:
        replies = [{"role": "user", "content": prompt}]
        while replies:
            history += replies
            response = ask(url, stream, input=history, tools=TOOLS)
            history += response.output
            replies = [
                {
                    "type": "function_call_output",
                    "call_id": item.call_id,
                    "output": shell(**json.loads(item.arguments)),
                }
                for item in response.output
                if item.type == "function_call"
            ]
        yield response.output_text


def report(url, stream, prompt, form):
    return ask(url, stream, input=prompt, text_format=form).output_parsed
