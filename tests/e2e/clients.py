"""Start the clients that `run` installed: empty environment, fresh HOME, dummy key, no telemetry."""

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
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
PROMPT = "Do the task."
TIMEOUT = 180  # seconds; only a hang gets near it

CODEX_CONFIG = """\
model = "{model}"
model_provider = "streamfsm"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.streamfsm]
name = "streamfsm"
base_url = "{url}/v1"
env_key = "PROVIDER_KEY"
wire_api = "responses"
stream_max_retries = 2

[mcp_servers.tiny]
command = {python}
args = [{mcp_server}]
required = true
startup_timeout_sec = 60
"""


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

    def codex(self, url, model):
        paths = {"python": json.dumps(sys.executable), "mcp_server": json.dumps(MCP_SERVER)}
        self._configure(".codex/config.toml", CODEX_CONFIG.format(model=model, url=url, **paths))
        command = [INSTALLED / "packages/codex_cli_bin/bin/codex", "exec", "--skip-git-repo-check"]
        return self._run([*command, "--sandbox", "workspace-write", PROMPT], PROVIDER_KEY="dummy")

    def claude(self, url):
        command = [INSTALLED / "packages/claude_agent_sdk/_bundled/claude", "-p", PROMPT]
        command += ["--model", "deepseek-chat", "--permission-mode", "acceptEdits"]
        return self._run(
            [*command, "--allowedTools", "Bash,Read,Edit"],
            ANTHROPIC_BASE_URL=url,
            ANTHROPIC_API_KEY="dummy",
            CLAUDE_CODE_MAX_RETRIES="2",
            CLAUDE_CODE_TMPDIR=str(self.temp),
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            DISABLE_AUTOUPDATER="1",
            DISABLE_ERROR_REPORTING="1",
            DISABLE_TELEMETRY="1",
        )

    def gemini(self, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
        }
        self._configure(".gemini/settings.json", json.dumps(settings))
        command = [shutil.which("node"), INSTALLED / "node_modules/.bin/gemini"]
        return self._run(
            [*command, "--model", "deepseek-chat", "--yolo", "--prompt", PROMPT],
            GOOGLE_GEMINI_BASE_URL=url,
            GEMINI_API_KEY="dummy",
            GEMINI_CLI_TRUST_WORKSPACE="true",
        )

    def _configure(self, name, text):
        (self.home / name).parent.mkdir()
        (self.home / name).write_text(text)

    def _run(self, command, **variables):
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
