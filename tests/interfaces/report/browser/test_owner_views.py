"""The page as an operator with the read key, a tenant and a single user see it."""

import re

import pytest

from athena_analytics.stores.run_record import RunRecord
from tests.interfaces.report.browser.serving import advance_to_next_poll, serve_page
from tests.interfaces.report.browser.test_scopes import (
    find_scopes_in_page,
    get_fragment,
    wait_for_scope,
)
from tests.support.credentials import JWT_SECRET, make_token
from tests.support.four_scopes import ANN, BOB, get_marker, make_documents, make_invalid_documents
from tests.support.report_harness import ReportHarness

pytestmark = pytest.mark.browser


@pytest.fixture
def harness(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.run(*make_documents(), stages=["degree"])
    return harness


@pytest.fixture
def sign_in(visit, harness, exit_stack):
    settings = {"jwt_secret": JWT_SECRET, "tenant_keys": "acme-key-0123456789=acme"}
    server = exit_stack.enter_context(
        serve_page(harness, "operator-key-0123456789", "read-key-0123456789", **settings)
    )

    def open_with_key(key, fragment="", **options):
        page = visit(server.url + fragment, **options)
        page.locator("#key").fill(key)
        page.keyboard.press("Enter")
        return page

    return open_with_key


def test_read_key_is_named_shows_active_run_and_signs_out(sign_in, expect, harness):
    page = sign_in("read-key-0123456789", clock=True)
    expect(page.locator("#identity")).to_contain_text("read key")
    expect(page.locator("#scopes li")).to_have_count(4)
    expect(page.locator("#trigger")).to_be_hidden()
    lease = harness.storage.log.acquire_lease(RunRecord())
    advance_to_next_poll(page)
    expect(page.get_by_text("A run is loading")).to_be_visible()
    lease.close()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#sign-in")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
    assert "acme" not in page.locator("#page").inner_html()


def test_token_opens_its_scope_with_profile(sign_in, expect):
    page = sign_in(make_token(*BOB))
    wait_for_scope(page, expect, BOB)
    expect(page).to_have_url(re.compile("#tenant=acme&user=bob$"))
    expect(page.locator("#profile")).to_contain_text(get_marker(BOB))
    expect(page.locator("#verdict")).to_contain_text("This scope was last checked")
    expect(page.get_by_role("link", name="All scopes")).to_have_count(0)
    assert find_scopes_in_page(page) == {BOB}


def test_token_shows_nothing_for_address_of_another_scope(sign_in, expect):
    page = sign_in(make_token(*BOB), get_fragment(ANN), expected_failures=["403"])
    expect(page.locator("#scope")).to_contain_text("Access is restricted")
    assert find_scopes_in_page(page) == set()


def test_tenant_key_searches_only_its_scopes(sign_in, expect):
    page = sign_in("acme-key-0123456789")
    expect(page.locator("#scopes li")).to_have_text([re.compile(r"analysed .* ago.*done")] * 2)
    page.locator("#scope-search").fill("ANN")
    expect(page.locator("#scopes li a")).to_have_text(["tenant acme · user ann"])
    page.locator("#scopes li a").click()
    wait_for_scope(page, expect, ANN)


def test_scope_view_hides_failure_of_another_and_refreshes_only_itself(sign_in, expect, harness):
    harness.attempt_run(*make_invalid_documents(BOB), stages=["degree"])
    page = sign_in("operator-key-0123456789")
    expect(page.locator("#verdict")).to_contain_text("bob")
    page.get_by_role("link", name="tenant acme · user ann").click()
    wait_for_scope(page, expect, ANN)
    expect(page.locator("#verdict")).to_contain_text("All is well.")
    assert "bob" not in page.locator("#page").inner_html()
    with page.expect_request(re.compile("/trigger")) as request:
        page.get_by_role("button", name="Run this scope").click()
    assert request.value.post_data_json.items() >= {"tenant": "acme", "user": "ann"}.items()
