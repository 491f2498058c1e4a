"""An MCP server on stdio with one tool, `shout`, whose result can't be mistaken for its input."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {
    "name": "shout",
    "description": "Shout a text",
    "inputSchema": SCHEMA,
    "annotations": {"readOnlyHint": True},  # or Codex asks for approval
}


def reply(method, params):
    match method:
        case "initialize":
            server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tiny", "version": "1"}}
            return {"result": {"protocolVersion": params["protocolVersion"], **server}}
        case "tools/list":
            return {"result": {"tools": [TOOL]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": params["arguments"]["text"].upper()}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            answer = reply(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
