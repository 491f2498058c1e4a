from google.genai import Client


def ask(chat, stream, prompt):
    """The text that follows the last call."""
    text = ""
    for chunk in chat.send_message_stream(prompt) if stream else [chat.send_message(prompt)]:
        text = "" if chunk.function_calls else text + (chunk.text or "")
    return text


def converse(url, stream, prompts, shell):
    with Client(http_options={"base_url": url}) as client:
        chat = client.chats.create(model="scripted", config={"tools": [shell]})
        for prompt in prompts:
            yield ask(chat, stream, prompt)


def report(url, stream, prompt, form):
    with Client(http_options={"base_url": url}) as client:
        config = {"response_mime_type": "application/json", "response_schema": form}
        return form.model_validate_json(
            ask(client.chats.create(model="scripted", config=config), stream, prompt)
        )
