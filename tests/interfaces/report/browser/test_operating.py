"""The page's status and controls after successful and failed runs."""

import re
from functools import partial

import pytest

from athena_analytics.stores.run_record import RunRecord
from tests.interfaces.report.browser.serving import (
    POLL_INTERVAL_MS,
    advance_to_next_poll,
    serve_page,
)
from tests.support.sample_graphs import HOME_IDS, SAMPLE_EDGES, WORK_IDS, make_clique_pairs
from tests.support.service import ENDLESS_RUN_OPTIONS, TEST_API_KEY, ServiceProcess

pytestmark = pytest.mark.browser


def test_failed_run_stays_in_banner_after_dry_and_canceled_runs(visit, expect, exit_stack, harness):
    harness.run([*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS)])
    stored_run = harness.run(SAMPLE_EDGES)
    assert harness.attempt_run([]).state == "failed"
    page = visit(exit_stack.enter_context(serve_page(harness)).url, clock=True)
    expected_text = re.compile(r"^The last run failed\..*15 to 0.*The result is .* old")
    expect(page.locator("#verdict")).to_contain_text(expected_text)
    expect(page.locator("#verdict")).to_be_in_viewport()

    harness.run(SAMPLE_EDGES, dry_run=True)
    lease = harness.storage.log.acquire_lease(RunRecord())
    lease.finish_run(lease.record.to_finished("canceled", "The run was canceled."))
    lease.close()
    advance_to_next_poll(page)
    for each_page in (page, visit(harness.write_report().as_uri())):
        expect(each_page.locator("#runs .state")).to_have_text(
            ["canceled", "done", "failed", "done", "done"]
        )
        expect(each_page.locator("#verdict")).to_contain_text(expected_text)
        expect(each_page.locator("#health")).to_have_class("bad")
        # The changes are those of the last run that stored anything, and say so.
        time = f"{stored_run.finished_at:%Y, ..:%M}"
        expect(each_page.locator("#changes")).to_contain_text(
            re.compile(rf"In the run of .*{time} \S+ \({stored_run.id}\), which stored this result")
        )


def test_stale_result_gets_warning(visit, expect, exit_stack, harness):
    harness.run(SAMPLE_EDGES)
    for url in (exit_stack.enter_context(serve_page(harness)).url, harness.write_report().as_uri()):
        page = visit(url, clock=True)
        expect(page.locator("#verdict")).to_contain_text("All is well.")
        page.clock.fast_forward("25:30:00")
        expect(page.locator("#verdict")).to_contain_text("All is well. The result is 25 hours old")
        page.clock.fast_forward("01:00:00")
        expect(page.locator("#verdict")).to_contain_text("The result is more than 26 hours old.")
        expect(page.locator("#health")).to_have_class("warn")


def test_polling_after_killed_run_does_not_modify_dom(visit, expect, exit_stack, harness):
    harness.run([*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS)])
    harness.run(SAMPLE_EDGES)
    page = visit(
        exit_stack.enter_context(serve_page(harness)).url + "#entity=Tools/docker", clock=True
    )
    lease = harness.storage.log.acquire_lease(RunRecord())
    expect(page.locator("#related li").first).to_be_visible()
    advance_to_next_poll(page)
    expect(page.locator("#run-status")).to_contain_text("A run is loading")
    lease.close()  # This leaves the record unfinished, as a process that dies does.
    if harness.fake_server:
        harness.fake_server.clock_offset += 3600
    expect(page.locator("#verdict")).to_contain_text(re.compile("The last run failed.*process"))
    expect(page.locator("#duration .point")).to_have_count(3)
    expect(page.locator("#map .point")).to_have_count(3)
    expect(page.locator("#neighbourhood .point").first).to_be_visible()

    page.locator("#to").fill("half typed")
    page.evaluate("""() => {
        window.changed = [];
        const observer = new MutationObserver((list) => changed.push(...list.map((m) => m.type)));
        for (const id of ["result", "operations"]) {
            observer.observe(document.getElementById(id), { childList: true, subtree: true });
        }
    }""")
    for _ in range(3):
        advance_to_next_poll(page)
    assert page.evaluate("changed") == []
    expect(page.locator("#to")).to_be_focused()


def test_cancel_works_before_first_poll(visit, expect, exit_stack, harness):
    harness.write_graph(SAMPLE_EDGES)
    harness.make_settings = partial(harness.make_settings, **ENDLESS_RUN_OPTIONS)
    server = exit_stack.enter_context(serve_page(harness))
    page = visit(server.url)
    expect(page.get_by_text("Press Run now")).to_be_visible()
    # The page must be able to cancel before a poll has returned the new run.
    server.stalled_path = "/runs"
    server.is_responding.clear()
    page.get_by_role("button", name="Run now").click()
    with page.expect_response(re.compile("/cancel")):
        page.get_by_role("button", name="Cancel run").click()
    server.is_responding.set()
    expect(page.locator("#run-status")).to_have_text("The run was canceled.")
    assert [run.state for run in harness.storage.log.list_runs(5)] == ["canceled"]


def test_signed_in_user_triggers_runs_with_options(visit, expect, exit_stack, harness):
    harness.run(SAMPLE_EDGES)
    harness.write_graph([])
    service = exit_stack.enter_context(ServiceProcess(*harness.flags, env=harness.env))
    page = visit(service.url, expected_failures=["401"])
    page.get_by_label("Key or token").fill("wrong-ключ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("did not accept that key")).to_be_visible()
    page.get_by_label("Key or token").fill(TEST_API_KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#map .point")).to_have_count(3)

    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Dry run").check()
    page.locator("#trigger").click()
    expect(page.locator("#runs li").first).to_contain_text(re.compile("dry run.*15 to 0"))
    expect(page.locator("#figures")).to_contain_text("Entities15")

    harness.write_graph([], WORK_IDS)
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Dry run").uncheck()
    page.get_by_label("Accept a shrunken graph").check()
    page.get_by_label("degree", exact=True).check()
    page.locator("#trigger").click()
    expect(page.locator("#stages li")).to_have_count(len(WORK_IDS))
    expect(page.locator("#verdict")).to_contain_text("warning")
    expect(page.locator("#notices")).to_contain_text("15 to 6")
    expect(page.get_by_label("Accept a shrunken graph")).not_to_be_checked()
    page.reload()
    expect(page.locator("#figures")).to_contain_text("Entities6")
    assert TEST_API_KEY not in " ".join([page.url, *page.requests])


def test_unresponsive_service_shows_error_and_retry(visit, expect, exit_stack, harness):
    harness.run(SAMPLE_EDGES)
    server = exit_stack.enter_context(serve_page(harness))
    page = visit(server.url, clock=True, expected_failures=["net::ERR_"])
    panel = page.locator("#panel")
    docker = page.locator("#bridges").get_by_role("link", name="docker", exact=True)
    expect(docker).to_be_visible()

    server.is_responding.clear()
    docker.click()
    expect(panel).to_have_attribute("aria-busy", "true")
    page.clock.fast_forward(11_000)
    expect(panel).to_have_text("The service did not answer within 10 seconds. Retry")
    server.is_responding.set()
    panel.get_by_role("button", name="Retry").click()
    expect(panel.locator("h2")).to_have_text("docker")

    server.stop()
    panel.locator("#topics a").click()
    expect(panel).to_have_text("The service does not answer. Retry")
    page.clock.fast_forward(POLL_INTERVAL_MS)
    expect(page.locator("#verdict")).to_contain_text("The service does not answer.")
    server.start()
    panel.get_by_role("button", name="Retry").click()
    expect(panel).to_contain_text("6 members")
    expect(page.locator("#verdict")).to_contain_text("All is well.")
    expect(page.locator("#map .point")).to_have_count(3)
