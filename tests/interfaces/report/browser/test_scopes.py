"""The page on a result with several scopes."""

import re
from urllib.parse import urlencode

import pytest

from athena_analytics.pipeline.forget import forget_scopes
from athena_analytics.scopes import ScopeFilter
from tests.interfaces.report.browser.serving import advance_to_next_poll, serve_page
from tests.support.four_scopes import (
    ANN,
    BOB,
    GLOBEX_ANN,
    UNOWNED,
    find_scopes,
    get_filter,
    get_marker,
    get_vertex_id,
    make_documents,
    make_invalid_documents,
)
from tests.support.report_harness import ReportHarness

pytestmark = pytest.mark.browser


@pytest.fixture
def harness(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.run(*make_documents(), stages=["degree"])
    return harness


@pytest.fixture
def server(harness, exit_stack):
    return exit_stack.enter_context(serve_page(harness))


def get_fragment(scope, **keys):
    return f"#{urlencode(get_filter(scope) | keys)}"


def find_scopes_in_page(page):
    """Return the scopes that occur in the document, whether visible or not."""
    html = page.locator("#page").inner_html()
    return find_scopes(html + page.title() + page.locator("#query").input_value())


def wait_for_scope(page, expect, scope):
    for selector in ("#panel", "#bridges", "#stages"):
        expect(page.locator(selector)).to_contain_text(get_marker(scope))
    expect(page.locator("[aria-busy]")).to_have_count(0)


@pytest.mark.parametrize("phone", [False, True])
def test_scope_list_links_to_each_scope_and_back(visit, expect, server, phone):
    page = visit(server.url, phone=phone)
    names = ["no owner", *(f"tenant {t} · user {u}" for t, u in (ANN, BOB, GLOBEX_ANN))]
    expect(page.locator("#scopes li a")).to_have_text(names)
    expect(page.locator("#scopes li").nth(1)).to_contain_text(re.compile(r"8\sentities, 13\sedges"))
    expect(page.locator("#result")).to_be_hidden()
    for scope, name, size in [(ANN, names[1], 8), (UNOWNED, names[0], 6), (BOB, names[2], 10)]:
        page.get_by_role("link", name=name).click()
        wait_for_scope(page, expect, scope)
        expect(page.locator("#scope")).to_contain_text(name)
        expect(page.locator("#figures .figure").first).to_have_text(str(size))
        page.locator("#query").fill(get_marker(scope))
        page.locator("#found a.entity").first.click()
        expect(page.locator("#panel")).to_contain_text("Edges, heaviest first")
        assert find_scopes_in_page(page) == {scope}
        page.get_by_role("link", name="All scopes").click()
        expect(page.locator("#scopes li")).to_have_count(4)
        assert find_scopes_in_page(page) == set()


def test_previous_scope_is_cleared_while_next_loads(visit, expect, server):
    page = visit(server.url + get_fragment(ANN, entity=get_vertex_id(ANN)))
    wait_for_scope(page, expect, ANN)
    expect(page).to_have_title(re.compile(get_marker(ANN)))
    server.stalled_path = "/scope"
    server.is_responding.clear()
    with page.expect_request(re.compile("user=bob")):
        page.evaluate("fragment => { location.hash = fragment; }", get_fragment(BOB))
    assert find_scopes_in_page(page) == set()
    server.is_responding.set()
    wait_for_scope(page, expect, BOB)
    assert find_scopes_in_page(page) == {BOB}
    page.go_back()
    wait_for_scope(page, expect, ANN)
    assert find_scopes_in_page(page) == {ANN}


def test_late_response_for_previous_scope_is_discarded(visit, expect, server):
    server.stalled_path = "/bridges"
    server.is_responding.clear()
    page = visit(server.url + get_fragment(ANN), clock=True)
    page.get_by_role("link", name="All scopes").click()
    expect(page.locator("#scopes li")).to_have_count(4)
    with page.expect_event("requestfinished", lambda request: "/bridges" in request.url):
        server.is_responding.set()
    advance_to_next_poll(page)
    assert find_scopes_in_page(page) == set()


def test_scope_list_is_paged_and_escapes_names(visit, expect, harness, server):
    users = [f"<b>&user=#{index:02}" for index in range(25)]
    edges = [{"_from": "Tools/a", "_to": "Tools/b", "tenant_id": "t", "user_id": u} for u in users]
    harness.run(edges, allow_shrink=True)
    page = visit(server.url)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#scopes li a")).to_have_text([f"tenant t · user {u}" for u in users[20:]])
    page.locator("#scopes li a").last.click()
    expect(page.locator("#figures .figure").first).to_have_text("2")
    page.get_by_role("link", name="All scopes").click()
    expect(page.locator("#scopes li")).to_have_count(5)


def test_forgotten_scope_is_removed_from_open_page(visit, expect, harness, server):
    page = visit(server.url + get_fragment(ANN), clock=True, expected_failures=["404"])
    wait_for_scope(page, expect, ANN)
    page.clock.fast_forward("27:00:00")
    forget_scopes(harness.storage, ScopeFilter(*ANN), deadline=600)
    advance_to_next_poll(page)
    expect(page.get_by_role("alert")).to_have_text([re.compile("'acme'")])
    expect(page.locator("#result")).to_be_hidden()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert find_scopes_in_page(page) == set()
    page.get_by_role("link", name="All scopes").click()
    expect(page.locator("#runs li").first).to_contain_text("forget")


def test_partial_operation_does_not_reset_result_age(visit, expect, harness, server):
    forget_scopes(harness.storage, ScopeFilter(*ANN), deadline=600)
    page = visit(server.url, clock=True)

    def backdate_full_runs(route):
        overview = route.fetch().json()
        for run in overview["history"]:
            run["started_at"] = "2020-01-01T00:00:00Z"
        route.fulfill(json=overview)

    expect(page.locator("#verdict")).to_contain_text("All is well.")
    page.route(re.compile(r"/overview\?"), backdate_full_runs)
    page.reload()
    expect(page.locator("#verdict")).to_contain_text(re.compile("than 26 hours old.*Jan 2020"))


def test_ambiguous_scope_url_shows_one_error(visit, expect, server):
    page = visit(f"{server.url}#tenant=acme", expected_failures=["400"])
    expect(page.get_by_role("alert")).to_have_text([re.compile('"user"')])
    page.get_by_role("link", name="All scopes").click()
    expect(page.locator("#scopes li")).to_have_count(4)


def test_failed_scope_is_marked_and_shows_previous_result(visit, expect, harness, server):
    assert harness.attempt_run(*make_invalid_documents(BOB), stages=["degree"]).state == "failed"
    page = visit(server.url)
    page.locator("#scopes li", has_text="Failed").get_by_role("link").click()
    wait_for_scope(page, expect, BOB)
    expect(page.locator("#scope")).to_contain_text("The last run failed for this scope")


def test_result_with_one_scope_opens_that_scope(visit, expect, harness, server):
    harness.run(*make_documents([BOB]), stages=["degree"], allow_shrink=True)
    page = visit(server.url)
    wait_for_scope(page, expect, BOB)
    expect(page.locator("#scopes")).to_be_hidden()


def test_report_subtitle_names_its_scope(visit, expect, harness):
    page = visit(harness.write_report(*BOB).as_uri())
    wait_for_scope(page, expect, BOB)
    expect(page.locator("#subtitle")).to_contain_text("for tenant acme · user bob")
    assert find_scopes_in_page(page) == {BOB}
