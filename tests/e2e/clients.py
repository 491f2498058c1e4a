"""Start the clients that `install` fetched: empty environment, fresh HOME, dummy key, no telemetry."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

INSTALLED = Path(__file__).parents[2] / ".venv-e2e"
NODE = shutil.which("node")
# Codex's own binary, which its npm launcher would only find and start.
CODEX = next(INSTALLED.glob("codex/node_modules/@openai/codex-*/vendor/*/bin/codex"), INSTALLED / "codex")
CLAUDE = INSTALLED / "claude/claude_agent_sdk/_bundled/claude"
GEMINI = INSTALLED / "gemini/node_modules/.bin/gemini"
FRAMEWORKS_PYTHON = INSTALLED / "frameworks/bin/python"
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
PROMPT = "Do the task."
TIMEOUT = 180  # seconds; only a hang gets near it

# No telemetry and no updates.
CODEX_QUIET = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
"""
CLAUDE_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}
GEMINI_QUIET = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}

CODEX_CONFIG = (
    CODEX_QUIET
    + """\
model = "{model}"
model_provider = "streamfsm"

[model_providers.streamfsm]
name = "streamfsm"
base_url = "{url}/v1"
env_key = "PROVIDER_KEY"
wire_api = "responses"
stream_max_retries = 2
{provider}

[mcp_servers.tiny]
command = {python}
args = [{mcp_server}]
required = true
startup_timeout_sec = 60
"""
)


def shell(client, line):
    """The name and arguments of the call with which that client runs a command."""
    return {
        "codex": ("exec_command", {"cmd": line, "login": False}),
        "claude": ("Bash", {"command": line}),
        "gemini": ("run_shell_command", {"command": line}),
    }[client]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str


class Clients:
    def __init__(self, root):
        self.project, self.home, self.temp = root / "project", root / "home", root / "temp"
        for folder in self.project, self.home, self.temp:
            folder.mkdir()

    def codex(self, url, model, *arguments, prompt=PROMPT, provider=""):
        """`provider` holds further lines of the provider's table."""
        paths = {"python": json.dumps(sys.executable), "mcp_server": json.dumps(MCP_SERVER)}
        config = CODEX_CONFIG.format(model=model, url=url, provider=provider, **paths)
        self.configure(".codex/config.toml", config)
        command = [CODEX, "exec", "--skip-git-repo-check", "--sandbox", "workspace-write"]
        return self.run([*command, *arguments, prompt], PROVIDER_KEY="dummy")

    def claude(self, url, *arguments, prompt=PROMPT):
        command = [CLAUDE, "-p", prompt, "--model", "deepseek-chat", "--permission-mode", "acceptEdits"]
        return self.run(
            [*command, "--allowedTools", "Bash,Read,Edit,WebSearch", *arguments],
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_API_KEY="dummy",
            CLAUDE_CODE_MAX_RETRIES="2",
            CLAUDE_CODE_TMPDIR=str(self.temp),
            **CLAUDE_QUIET,
        )

    def gemini(self, url, *arguments, prompt=PROMPT):
        settings = GEMINI_QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        settings["general"] = settings["general"] | {"maxAttempts": 2}
        self.configure(".gemini/settings.json", json.dumps(settings))
        return self.run(
            [NODE, GEMINI, "--model", "deepseek-chat", "--yolo", *arguments, "--prompt", prompt],
            GOOGLE_GEMINI_BASE_URL=url,
            GEMINI_API_KEY="dummy",
            GEMINI_CLI_TRUST_WORKSPACE="true",
        )

    def configure(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def run(self, command, **variables):
        environment = {"PATH": os.defpath, "HOME": str(self.home), "TMPDIR": str(self.temp), **variables}
        stdout, stderr = self.temp / "stdout", self.temp / "stderr"
        # Files rather than pipes, which a child left behind by the client would hold open.
        with stdout.open("w") as out, stderr.open("w") as err:
            process = subprocess.Popen(
                command,
                cwd=self.project,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        try:
            process.wait(TIMEOUT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            run = Run(process.wait(), stdout.read_text(), stderr.read_text())
            print(f"exit {run.code}\n{run.stdout}\n{run.stderr}")  # pytest shows it on failure
        return run
