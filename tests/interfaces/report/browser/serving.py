"""The admin service on real HTTP in this process, which a test can stall and stop."""

import logging
import re
import threading
from contextlib import closing, contextmanager

from werkzeug.serving import make_server

from athena_analytics.interfaces.http.app import create_app
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.settings.service import ServiceSettings

logging.getLogger("werkzeug").setLevel(logging.ERROR)

POLL_INTERVAL_MS = 5000  # Of an idle page.


def advance_to_next_poll(page):
    """Advance the clock of `page` until it has polled the runs again."""
    with page.expect_response(re.compile(r"/runs\?")):
        page.clock.fast_forward(POLL_INTERVAL_MS)


class PageServer:
    """A WSGI server. While `is_responding` is clear, requests that end in `stalled_path` block."""

    def __init__(self, app):
        self.is_responding = threading.Event()
        self.stalled_path = ""
        self.is_responding.set()
        self._app = app
        self._port = 0
        self._server = None
        self.start()
        self.url = f"http://127.0.0.1:{self._port}/"

    def start(self):
        self._server = make_server("127.0.0.1", self._port, self._handle_request, threaded=True)
        self._port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.is_responding.set()
        self._server.shutdown()
        self._server.server_close()

    def _handle_request(self, environ, start_response):
        if environ["PATH_INFO"].endswith(self.stalled_path):
            self.is_responding.wait()
        return self._app(environ, start_response)


@contextmanager
def serve_page(harness, key=None, read_key=None, **settings):
    """Yield a PageServer for `harness`. Runs on a fake server need the harness's environment."""
    with closing(Launcher(harness.storage)) as launcher:
        service_settings = ServiceSettings(api_key=key, read_key=read_key, **settings)
        app = create_app(harness.make_settings(), service_settings, harness.storage, launcher)
        server = PageServer(app)
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def open_page_url(harness, kind):
    """Yield the URL of the report of `harness` or of its served page, according to `kind`."""
    if kind == "report":
        yield harness.write_report().as_uri()
    else:
        with serve_page(harness) as server:
            yield server.url
