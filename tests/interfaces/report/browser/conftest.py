"""Fixtures for real Chromium. A console error, script error or external request fails the test."""

import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
lazy from playwright import sync_api

from tests.support.report_harness import STORES, open_report_harness

TIMEOUT_MS = 60_000  # A triggered run may have kernels to compile.
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    sync_api.expect.set_options(timeout=TIMEOUT_MS)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def expect(chromium):
    return sync_api.expect


@pytest.fixture
def exit_stack():
    """An ExitStack for a test's servers, which must outlive its pages."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=STORES)
def harness(request, tmp_path, exit_stack):
    harness = exit_stack.enter_context(open_report_harness(tmp_path, request.param))
    exit_stack.enter_context(harness.apply_environment())
    return harness


@pytest.fixture
def visit(chromium, exit_stack):
    """A function that opens a URL. With `clock`, the test controls the page's time.

    Chromium logs each failed request, so a test that causes one lists it in `expected_failures`, by
    its path or by a part of its message.
    """
    pages = []

    def open_page(url, *, phone=False, clock=False, expected_failures=(), **options):
        page = chromium.new_page(**(PHONE if phone else {}), **{"timezone_id": "UTC"} | options)
        page.set_default_timeout(TIMEOUT_MS)
        page.base_url = url.partition("#")[0]
        page.errors = []
        page.requests = []

        def record_console_error(message):
            path = urlsplit(message.location["url"]).path
            is_listed = path in expected_failures or any(
                text in message.text for text in expected_failures
            )
            is_expected = "Failed to load" in message.text and is_listed
            if message.type == "error" and not is_expected:
                page.errors.append(message.text)

        page.on("console", record_console_error)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.requests.append(request.url))
        pages.append(page)
        if clock:
            page.clock.install()
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.context.close()
    for page in pages:
        assert page.errors == []
        assert [url for url in page.requests if not url.startswith((page.base_url, "blob:"))] == []
