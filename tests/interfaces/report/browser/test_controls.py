"""The controls that start and cancel a run."""

import re

import pytest

from athena_analytics.stores.run_record import RunRecord
from tests.interfaces.report.browser.serving import advance_to_next_poll, serve_page
from tests.support.report_harness import ReportHarness
from tests.support.sample_graphs import (
    BREAD_IDS,
    HOME_IDS,
    SAMPLE_EDGES,
    WORK_IDS,
    make_clique_pairs,
)

pytestmark = pytest.mark.browser

CHECKBOX_TEXT = "“Accept a shrunken graph” under Options"


@pytest.fixture
def harness(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.run(SAMPLE_EDGES)
    return harness


@pytest.fixture
def server(harness, exit_stack):
    return exit_stack.enter_context(serve_page(harness))


def finish_run(lease, state):
    lease.finish_run(lease.record.to_finished(state))
    lease.close()


def test_dry_run_shows_count_of_entities_to_remove(visit, expect, harness, server):
    harness.run(make_clique_pairs(BREAD_IDS), dry_run=True)
    page = visit(server.url)
    expected_text = re.compile(
        rf"would write \d+\sentit\w+ and remove {len(WORK_IDS) + len(HOME_IDS)}\b"
    )
    expect(page.locator("#run-status")).to_contain_text(expected_text)
    for each_page in (page, visit(harness.write_report().as_uri())):
        expect(each_page.locator("#runs li").first).to_contain_text(expected_text)


def test_request_error_is_hidden_once_its_cause_ends(visit, expect, harness, server):
    page = visit(server.url, clock=True, expected_failures=["409", "net::ERR_"])
    expect(page.locator("#trigger")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    lease = harness.storage.log.acquire_lease(RunRecord(dry_run=True))
    page.locator("#trigger").click()
    expect(page.locator("#run-status")).to_contain_text("A dry run is loading")
    expect(page.locator("#problem")).to_contain_text(lease.record.id)
    finish_run(lease, "done")
    advance_to_next_poll(page)
    expect(page.locator("#problem")).to_be_hidden()

    server.stop()
    page.locator("#trigger").click()
    expect(page.locator("#verdict")).to_contain_text("does not answer")
    expect(page.locator("#problem")).to_contain_text("does not answer")
    server.start()
    advance_to_next_poll(page)
    expect(page.locator("#verdict")).to_contain_text("All is well")
    expect(page.locator("#problem")).to_be_hidden()


@pytest.mark.parametrize("delay_ms", [0, 200])
def test_double_click_on_trigger_starts_one_run(visit, expect, server, delay_ms):
    page = visit(server.url)
    page.locator("#trigger").dblclick(delay=delay_ms)
    expect(page.locator("#runs .state")).to_have_count(2)
    assert [url.rpartition("/")[2] for url in page.requests].count("trigger") == 1
    assert not any("cancel" in url for url in page.requests)
    expect(page.locator("#problem")).to_be_hidden()


def test_trigger_caption_matches_request_after_back_navigation(visit, expect, server):
    page = visit(
        server.url, expected_failures=["/favicon.ico"]
    )  # Chromium may ask for it on /health.
    page.get_by_text("Options", exact=True).click()
    for checkbox in ("Dry run", "Accept a shrunken graph", "kcore"):
        page.get_by_label(checkbox).check()
    expect(page.locator("#trigger")).to_have_text("Dry run now with 1 stage, even if shrunken")
    page.goto(f"{server.url}health")
    page.go_back()
    expect(page.locator("#trigger")).to_be_visible()
    caption = page.locator("#trigger").text_content()
    with page.expect_request(re.compile("/trigger")) as request_info:
        page.locator("#trigger").click()
    body = request_info.value.post_data_json
    assert (body["dry_run"], body["allow_shrink"]) == ("Dry" in caption, "shrunken" in caption)


def test_read_key_hides_controls(visit, expect, harness, exit_stack):
    server = exit_stack.enter_context(serve_page(harness, "runs", "reads"))
    for key in ("reads", "runs"):
        page = visit(server.url)
        page.get_by_label("Key or token").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#map .point")).to_have_count(3)
        expect(page.locator("#trigger")).to_be_visible(visible=key == "runs")


def test_dry_run_setting_changes_trigger_caption(visit, expect, harness, exit_stack, monkeypatch):
    monkeypatch.setenv("ATHENA_ANALYTICS_DRY_RUN", "true")
    page = visit(exit_stack.enter_context(serve_page(harness)).url)
    expect(page.locator("#trigger")).to_have_text("Dry run now")


def test_shrink_error_names_checkbox_in_phone_viewport(visit, expect, harness, server):
    harness.attempt_run([])
    harness.run(dry_run=True)
    page = visit(server.url, phone=True)
    expect(page.locator("#verdict")).to_contain_text(f"tick {CHECKBOX_TEXT}")
    expect(page.locator("#dry-run-notices")).to_contain_text(CHECKBOX_TEXT)
    expect(page.locator("#dry-run-notices")).to_be_in_viewport(ratio=1)
    expect(page.locator("#page")).not_to_contain_text("--allow-shrink")


def test_errors_are_in_phone_viewport(visit, expect, harness, server):
    (harness.graph / "MemoryEdges.jsonl").write_text("{broken\n")
    harness.attempt_run(dry_run=True)
    page = visit(server.url, phone=True, clock=True, expected_failures=["net::ERR_"])
    expect(page.locator("#dry-run-notices")).to_contain_text("MemoryEdges.jsonl")
    expect(page.locator("#dry-run-notices")).to_be_in_viewport(ratio=1)
    expect(page.locator("#bridges li").first).to_be_visible()
    server.stop()
    page.locator("#panel li a").first.tap()
    expect(page.locator("#panel .failure")).to_be_in_viewport(ratio=1)
    page.locator("footer").scroll_into_view_if_needed()
    page.clock.fast_forward(5000)
    expect(page.locator("#verdict")).to_contain_text("does not answer")
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(
    ("state", "expected_text"), [("canceled", "was canceled"), ("done", "too late to cancel")]
)
def test_cancel_is_acknowledged_before_response(
    visit, expect, harness, server, state, expected_text
):
    lease = harness.storage.log.acquire_lease(RunRecord())
    page = visit(server.url, expected_failures=["409"])
    server.stalled_path = "/cancel"
    server.is_responding.clear()
    page.get_by_role("button", name="Cancel run").click()
    expect(page.locator("#run-status")).to_have_text("Canceling the run…")
    expect(page.locator("#cancel")).to_be_disabled()
    finish_run(lease, state)
    with page.expect_response(re.compile("/cancel")):
        server.is_responding.set()
    expect(page.locator("#run-status")).to_contain_text(expected_text)
    expect(page.locator("#problem")).to_be_hidden()


def test_stage_with_source_parameter_requires_input(visit, expect, harness, server):
    page = visit(server.url)
    page.get_by_text("Options", exact=True).click()
    expect(page.get_by_label("Source of bfs")).to_be_hidden()
    for stage in ("bfs", "sssp"):
        page.get_by_label(stage, exact=True).check()
    page.get_by_label("Source of sssp").fill("Tools/oven")
    page.locator("#trigger").click()
    expect(page.get_by_label("Source of bfs")).to_be_focused()
    page.keyboard.type("Docker")
    page.locator("#trigger").click()
    expect(page.locator("#runs .state")).to_have_text(["done", "done"])
    sources = {
        name: report.params["source"]
        for name, report in harness.storage.log.list_runs(1)[0].stages.items()
    }
    assert sources == {"bfs": "Tools/docker", "sssp": "Tools/oven"}


def test_failed_run_stays_in_banner_after_record_is_pruned(
    visit, expect, tmp_path, exit_stack, monkeypatch
):
    monkeypatch.setenv("ATHENA_ANALYTICS_KEEP_RUNS", "2")
    harness = ReportHarness(tmp_path)
    harness.run(SAMPLE_EDGES)
    harness.attempt_run([])
    finish_run(harness.storage.log.acquire_lease(RunRecord()), "canceled")
    for _ in range(2):
        harness.run(SAMPLE_EDGES, dry_run=True)
    for url in (exit_stack.enter_context(serve_page(harness)).url, harness.write_report().as_uri()):
        page = visit(url)
        expect(page.locator("#runs .state")).to_have_text(["done", "done"])
        expect(page.locator("#verdict")).to_contain_text(
            re.compile("The last run failed.* 15 to 0")
        )


def test_run_list_links_to_changes_of_previous_run(visit, expect, harness, server):
    changed_run = harness.run([*SAMPLE_EDGES, ("Tools/oven", "Tools/peel")])
    harness.run()
    for url in (server.url, harness.write_report().as_uri()):
        page = visit(url, expected_failures=["404"])
        expect(page.locator("#changes")).to_contain_text("Nothing changed. See the changes of")
        page.locator("#runs").get_by_role("link", name="What changed").click()
        expect(page.locator("#changes")).to_contain_text(
            re.compile(f"{changed_run.id}.*arrivedpeel")
        )
        expect(page.locator("#changes")).to_be_in_viewport(ratio=0.99)
        page.goto(f"{url}#run=none")
        expect(page.locator("#changes")).to_contain_text("not kept")
