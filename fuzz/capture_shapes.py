"""One answer and its request, in the shapes that tools save them in."""

import base64
import gzip
import json

import brotli
import yaml

KEY = "key-of-the-capture"
URL = "https://api.example.com/v1/chat/completions"
REQUEST = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": "Tidy up"}]})


def _base64(data):
    return base64.b64encode(data).decode()


def har(*contents, url=URL, status=200):
    headers = {
        ":authority": "api.example.com",
        "Authorization": f"Bearer {KEY}",
        "cookie": "a=1; b=the-cookie",
    }
    request = {"method": "POST", "url": url, "postData": {"text": REQUEST}}
    request["headers"] = [{"name": name, "value": value} for name, value in headers.items()]
    page = {"request": {"method": "GET", "url": "https://example.com/"}, "response": {"status": 200}}
    entries = [{"request": request, "response": {"status": status, "content": each}} for each in contents]
    return json.dumps({"log": {"version": "1.2", "entries": [page, *entries]}}, indent=1).encode()


def cassette(response, dump=yaml.dump, key="interactions"):
    request = {"method": "POST", "uri": URL, "body": REQUEST, "headers": {"authorization": [f"Bearer {KEY}"]}}
    return dump({key: [{"request": request, "response": response}], "version": 1}).encode()


def tnetstring(value):
    if isinstance(value, dict):
        body, kind = b"".join(tnetstring(each) for pair in value.items() for each in pair), b"}"
    elif isinstance(value, list):
        body, kind = b"".join(map(tnetstring, value)), b"]"
    else:
        kind = {bytes: b",", str: b";", int: b"#"}[type(value)]
        body = value if isinstance(value, bytes) else str(value).encode()
    return b"%d:%b%b" % (len(body), body, kind)


def with_requests(stream):
    text, ok = stream.decode(), {"code": 200, "message": "OK"}
    request = {"method": b"POST", "path": b"/v1/chat/completions", "content": REQUEST.encode(), "headers": []}
    response = {
        "status_code": 200,
        "headers": [[b"Content-Encoding", b"gzip"]],
        "content": gzip.compress(stream),
    }
    in_brotli = {
        "status": ok,
        "headers": {"Content-Encoding": ["br"]},
        "body": {"string": brotli.compress(stream)},
    }
    return {
        "har": har({"text": text}),
        "har in base64": har({"text": _base64(stream), "encoding": "base64"}),
        "har in gzip": gzip.compress(har({"text": text})),
        "vcrpy": cassette({"status": ok, "body": {"string": text}}),
        "vcrpy with gzip": cassette({"status": ok, "body": {"string": gzip.compress(stream)}}),
        "vcrpy with brotli": cassette(in_brotli),
        "vcrpy with Python's tags": cassette({"status": ok, "body": {"string": text}, "seen": (1, 2)}),
        "vcrpy for httpx": cassette(
            {"status_code": 200, "content": text, "headers": {"content-encoding": ["br"]}}
        ),
        "vcrpy as JSON": cassette({"status": ok, "body": {"string": text}}, json.dumps),
        "Ruby's VCR": cassette(
            {"status": ok, "body": {"base64_string": _base64(stream)}}, key="http_interactions"
        ),
        "two lists": yaml.dump(
            {"requests": [{"uri": "**REDACTED**", "body": REQUEST.encode()}], "responses": [in_brotli]}
        ).encode(),
        "Polly.js": har(
            {"text": json.dumps([_base64(stream[:7]), _base64(stream[7:])]), "encoding": "base64"}
        ),
        "go-vcr": cassette({"status": "200 OK", "code": 200, "body": text}),
        "mitmproxy": tnetstring({"type": "http", "request": request, "response": response}),
    }


def without_requests(stream):
    head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    pieces = [stream[start : start + 100] for start in range(0, len(stream), 100)]
    chunked = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    verbose = b"*   Trying 127.0.0.1:1...\n> POST /v1/chat/completions HTTP/1.1\r\n> x-api-key: %b\r\n> \r\n"
    verbose += b"} [9 bytes data]\n< HTTP/1.1 200 OK\r\n< transfer-encoding: chunked\r\n< \r\n"
    lines = [line for line in stream.decode().split("\n") if line.startswith("data:")]
    chunks = [json.loads(line[5:]) for line in lines if "[DONE]" not in line]

    def log(form):
        return "".join(f"2026-01-01 {{main}} INFO {form(line)}\nunrelated {{}}\n" for line in lines).encode()

    return {
        "plain": stream,
        "gzip": gzip.compress(stream[:200]) + gzip.compress(stream[200:]),
        "utf-16": stream.decode().encode("utf-16"),
        "curl -i": b"HTTP/1.1 100 Continue\r\n\r\n" + head + stream,
        "curl -i of gzip": head + gzip.compress(stream),
        "curl --raw": chunked,
        "curl -i --raw": head + chunked,
        "curl -v": verbose % KEY.encode()
        + b"{ [100 bytes data]\n".join(pieces)
        + b"* Connection #0 left intact\n",
        "array": json.dumps(chunks, indent=2).encode(),
        "array of text": json.dumps(lines).encode(),
        "pretty": "\n".join(json.dumps(each, indent=2) for each in chunks).encode(),
        "log": log(str),
        "log in colour": log("\x1b[32m{}\x1b[0m".format),
        "log of repr": log(lambda line: repr(f"{line}\n\n".encode())),
        "JSON log": "".join(json.dumps({"level": "info", "message": line}) + "\n" for line in lines).encode(),
        "wrapped chunks": "".join(json.dumps({"at": 1, "chunk": each}) + "\n" for each in chunks).encode(),
    }
