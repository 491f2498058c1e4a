"""A user's home for `streamfsm run`: set up for another server, with a vendor's key and an MCP server."""

import json
import os
import sys

from tests.e2e.clients import CLAUDE, CLAUDE_QUIET, CODEX, CODEX_QUIET, GEMINI, GEMINI_QUIET, MCP_SERVER, NODE

CLIENTS = ["codex", "claude", "gemini"]
MODEL = "org/coder"
WINDOW = 32_000
MODELS = [{"id": MODEL, "max_model_len": WINDOW}, {"id": "second"}]
PROVIDER_KEY = "dummy-provider-key"
VENDOR_KEY = "dummy-vendor-key"
RULE = "The user's own rule: be brief."

CODEX_CONFIG = (
    CODEX_QUIET
    + """\
model = "gpt-5.5"
model_provider = "streamfsm"
openai_base_url = "{other}/v1"

[model_providers.streamfsm]
name = "other"
base_url = "{other}/v1"
experimental_bearer_token = "{key}"
wire_api = "responses"

[mcp_servers.tiny]
command = {python}
args = [{mcp_server}]
required = true
startup_timeout_sec = 60

[projects.{project}]
trust_level = "trusted"
"""
)


def furnish(clients, other):
    """Returns the settings files by path, as written."""
    project = str(clients.project)
    tiny = {"tiny": {"command": sys.executable, "args": [MCP_SERVER]}}
    quoted = {"python": sys.executable, "mcp_server": MCP_SERVER, "project": project}
    claude_variables = {
        "ANTHROPIC_BASE_URL": other,
        "ANTHROPIC_API_KEY": VENDOR_KEY,
        "ANTHROPIC_AUTH_TOKEN": VENDOR_KEY,
        "ANTHROPIC_CUSTOM_HEADERS": f"x-vendor: {VENDOR_KEY}",
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": other,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "900000",
    }
    gemini_settings = {
        "security": {"auth": {"selectedType": "vertex-ai"}},
        "model": {"name": "gemini-2.5-pro"},
        "mcpServers": tiny,
        **GEMINI_QUIET,
    }
    files = {
        ".codex/config.toml": CODEX_CONFIG.format(
            other=other, key=VENDOR_KEY, **{name: json.dumps(value) for name, value in quoted.items()}
        ),
        ".codex/AGENTS.md": RULE,
        ".claude/settings.json": json.dumps(
            {"env": claude_variables, "model": "claude-opus-4-1", "apiKeyHelper": f"echo {VENDOR_KEY}"}
        ),
        ".claude/CLAUDE.md": RULE,
        ".gemini/settings.json": "// Mine.\n" + json.dumps(gemini_settings),
        ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={other}\nGOOGLE_VERTEX_BASE_URL={other}\n"
        f"GEMINI_API_KEY={VENDOR_KEY}\nGOOGLE_API_KEY={VENDOR_KEY}\n",
        ".gemini/trustedFolders.json": json.dumps({project: "TRUST_FOLDER"}),
        ".gemini/GEMINI.md": RULE,
    }
    for name, text in files.items():
        clients.configure(name, text)
    # Claude Code keeps its own counters in this file, so it is not among those that must stay as they are.
    projects = {project: {"hasTrustDialogAccepted": True}}
    clients.configure(
        ".claude.json", json.dumps({"hasCompletedOnboarding": True, "mcpServers": tiny, "projects": projects})
    )
    return {clients.home / name: text for name, text in files.items()}


def environment(clients, other):
    """Its PATH leads to the installed clients and to no other copy."""
    programs = clients.home.parent / "bin"
    programs.mkdir(exist_ok=True)
    for name, path in {"codex": CODEX, "claude": CLAUDE, "gemini": GEMINI, "node": NODE}.items():
        if not (programs / name).exists():
            (programs / name).symlink_to(path)
    return {
        "PATH": f"{programs}:{os.defpath}",
        "PROVIDER_KEY": PROVIDER_KEY,
        "HTTP_PROXY": other,
        "OPENAI_API_KEY": VENDOR_KEY,
        "ANTHROPIC_API_KEY": VENDOR_KEY,
        "GEMINI_API_KEY": VENDOR_KEY,
        "CLAUDE_CODE_TMPDIR": str(clients.temp),
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        **CLAUDE_QUIET,
    }


def command(client, provider, *arguments):
    options = ["--upstream", provider.url, "--key-env", "PROVIDER_KEY", "--model", MODEL]
    return [sys.executable, "-m", "streamfsm", "run", client, *options, "--", *arguments]
