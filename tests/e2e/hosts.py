"""Other proxies with our examples in them: empty environment, fresh HOME, dummy key, no telemetry."""

import subprocess
from contextlib import contextmanager
from importlib.metadata import distributions
from secrets import token_hex

from benchmarks.entrants import free_port, wait_for_port
from benchmarks.workers import quiet_environment
from tests.e2e.clients import INSTALLED
from tests.support.processes import ROOT

EXAMPLES = ROOT / "examples"
KEY = f"sk-{token_hex(32)}"  # LiteLLM does not start without a key of its own. The others take any.


@contextmanager
def _process(home, port, *command, **variables):
    environment = (
        quiet_environment(home)
        | {"PYTHONPATH": str(ROOT), "API_KEY": "dummy", "LITELLM_MASTER_KEY": KEY}
        | variables
    )
    with (log := home / f"{port}.log").open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), env=environment, cwd=home, stdout=output, stderr=output
        )
    try:
        wait_for_port(port, process, log)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def litellm(upstream_port, home, is_mended=True):
    config, port = EXAMPLES / "litellm/config.yaml", free_port()
    if not is_mended:
        (home / "config.yaml").write_text(config.read_text().replace("callbacks: mend.callback", ""))
        config = home / "config.yaml"
    command = INSTALLED / "litellm/bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", port
    return _process(
        home, port, *command, "--telemetry", "False", UPSTREAM=f"http://127.0.0.1:{upstream_port}/v1"
    )


def litellm_version():
    return next(
        distributions(name="litellm", path=list(map(str, INSTALLED.glob("litellm/lib/*/site-packages"))))
    ).version


def mitmproxy(upstream_port, home):
    upstream, port = f"http://127.0.0.1:{upstream_port}", free_port()
    command = INSTALLED / "mitmproxy/bin/mitmdump", "--mode", f"reverse:{upstream}@127.0.0.1:{port}"
    flags = "--set", "connection_strategy=lazy", "-s", EXAMPLES / "mitmproxy_addon.py"
    return _process(home, port, *command, *flags, UPSTREAM=f"{upstream}/v1")


@contextmanager
def envoy(upstream_port, home):
    port, processor_port, scripts = free_port(), free_port(), INSTALLED / "envoy/bin"
    config = (EXAMPLES / "envoy/envoy.yaml").read_text()
    for usual, free in (8787, port), (9001, processor_port), (8000, upstream_port):
        config = config.replace(f"port_value: {usual}}}", f"port_value: {free}}}")
    processor = scripts / "python", EXAMPLES / "envoy/processor.py", "--port", processor_port
    with (
        _process(home, processor_port, *processor),
        _process(home, port, scripts / "envoy", "--config-yaml", config, "--disable-hot-restart") as url,
    ):
        yield url
