"""Debian's searx on loopback. Its only engine is a folder of one JSON file, also on loopback."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SEARX = Path("/usr/bin/searx-run")
SHARED = "/usr/share/python3-searx"
START_SECONDS = 60


class _Engine(SimpleHTTPRequestHandler):
    def log_request(self, *args):
        self.server.paths.append(self.path)


def _settings(port, engine_port):
    engine = {"name": "pages", "engine": "json_engine", "shortcut": "p", "enable_http": True}
    engine |= {"search_url": f"http://127.0.0.1:{engine_port}/pages.json?q={{query}}"}
    engine |= {"url_query": "url", "title_query": "title", "content_query": "content"}
    return {
        "general": {"debug": False, "instance_name": "test"},
        "brand": {},
        "search": {"safe_search": 0, "autocomplete": "", "default_lang": "", "ban_time_on_fail": 0}
        | {"max_ban_time_on_fail": 0, "prefer_configured_language": False},
        "server": {"port": port, "bind_address": "127.0.0.1", "secret_key": "dummy", "base_url": False}
        | {"image_proxy": False, "http_protocol_version": "1.0", "method": "GET"},
        "ui": {"static_path": f"{SHARED}/static", "templates_path": f"{SHARED}/templates"}
        | {"default_theme": "oscar", "default_locale": "", "autofocus": False, "archive_today": False},
        "outgoing": {"request_timeout": 15, "useragent_suffix": ""},
        "enabled_plugins": [],
        "engines": [engine],
        "locales": {"en": "English"},
        "doi_resolvers": {"none": "http://127.0.0.1/"},
        "default_doi_resolver": "none",
    }


@contextmanager
def searx(folder, pages):
    """Gives its URL, and the list of what its engine has been asked."""
    (folder / "pages.json").write_text(json.dumps(pages))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        engine = stack.enter_context(
            ThreadingHTTPServer(("127.0.0.1", 0), partial(_Engine, directory=folder))
        )
        engine.paths = []
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        stack.callback(engine.shutdown)
        (folder / "settings.yml").write_text(json.dumps(_settings(port, engine.server_port)))
        environment = {"PATH": os.defpath, "HOME": folder, "SEARX_SETTINGS_PATH": folder / "settings.yml"}
        process = stack.enter_context(subprocess.Popen([SEARX], env=environment))
        stack.callback(process.kill)
        deadline = time.monotonic() + START_SECONDS
        while not _listens(port):
            assert process.poll() is None and time.monotonic() < deadline, "searx did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}", engine.paths


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
