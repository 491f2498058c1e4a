"""A Flask app that serves only Chat Completions. One line gives it Responses, Anthropic and Gemini.

UPSTREAM=https://api.deepseek.com/v1 API_KEY=... flask --app examples/flask_app.py run
"""

import os

import httpx
from flask import Flask, Response, request

from streamfsm.adapters.wsgi import TranslatingMiddleware

app = Flask(__name__)
app.wsgi_app = TranslatingMiddleware(app.wsgi_app)  # This is the line.

provider = httpx.Client(
    base_url=os.environ["UPSTREAM"],
    headers={"authorization": f"Bearer {os.environ['API_KEY']}", "content-type": "application/json"},
    timeout=httpx.Timeout(600, connect=10),  # Under WSGI, only this ends a stall.
)


@app.post("/v1/chat/completions")
def chat_completions():
    return forward("POST", "/chat/completions", request.get_data())


@app.get("/v1/models")
def models():
    return forward("GET", "/models")


def forward(method, path, body=None):
    answer = provider.send(provider.build_request(method, path, content=body), stream=True)
    headers = {
        name: answer.headers[name] for name in ("content-type", "retry-after") if name in answer.headers
    }
    response = Response(answer.iter_bytes(), answer.status_code, headers)
    response.call_on_close(answer.close)
    return response
