"""The example apps that the middlewares wrap, and a server for a WSGI app."""

import os
import runpy
import threading
from contextlib import contextmanager
from unittest import mock

from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.rig import running
from tests.support.streams import ROOT


class _Handler(WSGIRequestHandler):
    protocol_version = "HTTP/1.1"

    def log(self, *args):
        pass


@contextmanager
def running_wsgi(app):
    with make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.port}"
        finally:
            server.shutdown()


def example_app(framework, upstream, timeout=None, **options):
    """The example's app in front of `upstream`, running. `options` replace those of its middleware."""
    with mock.patch.dict(os.environ, UPSTREAM=upstream, API_KEY="dummy", NO_PROXY="127.0.0.1"):
        example = runpy.run_path(ROOT / f"examples/{framework}_app.py")
    app = example["app"]
    if timeout:
        example["provider"].timeout = timeout
    if framework == "flask":
        app.wsgi_app = type(app.wsgi_app)(app.wsgi_app.app, **options) if options else app.wsgi_app
        return running_wsgi(app)
    app.user_middleware[0].kwargs.update(options)
    return running(app)
