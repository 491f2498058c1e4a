from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def model(url):
    return ChatOpenAI(model="scripted", base_url=f"{url}/v1", use_responses_api=True)


def converse(url, stream, prompts, shell):
    agent = create_agent(model(url), tools=[shell])
    messages = []
    for prompt in prompts:
        state = {"messages": [*messages, {"role": "user", "content": prompt}]}
        if stream:
            steps = agent.stream(state, stream_mode=["messages", "values"])
            *_, state = (value for mode, value in steps if mode == "values")
        else:
            state = agent.invoke(state)
        messages = state["messages"]
        yield messages[-1].text


def report(url, stream, prompt, form):
    structured = model(url).with_structured_output(form)
    return list(structured.stream(prompt))[-1] if stream else structured.invoke(prompt)
