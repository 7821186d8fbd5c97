"""A smoke test of every view on a simulated memory, which `.ci/run` executes."""

import re

import pytest

from athena_analytics import open_result
from benchmarks.simulation.memory import SimulatedMemory
from tests.interfaces.report.browser.serving import open_page_url
from tests.support.report_harness import ReportHarness

pytestmark = pytest.mark.browser

QUESTION = "What does Ada struggle with?"


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    harness = ReportHarness(tmp_path_factory.mktemp("memory"))
    for days in (40, 65, 90):
        SimulatedMemory(days=days).write_collections(harness.graph)
        harness.run(stages=["degree"])
    return harness


@pytest.mark.parametrize("kind", ["report", "served"])
def test_every_view_matches_python_api(visit, expect, exit_stack, memory, kind):
    result = open_result(memory.state)
    page = visit(exit_stack.enter_context(open_page_url(memory, kind)))
    panel = page.locator("#panel")
    expect(page.locator("#verdict")).to_contain_text("All is well.")
    for selector in ("#bridges li", "#stages li", "#changes summary", "#duration .point"):
        expect(page.locator(selector).first).to_be_visible()

    topics = result.communities(limit=24).typed.items
    growing = [topic for topic in topics if topic.activity.state == "growing"]
    assert growing
    expect(page.locator("#map .textpoint", has_text="▲")).to_have_count(len(growing))
    panel.get_by_role("link", name="Most active").click()
    active = result.communities(by="activity").typed.items
    expect(panel.locator("li a bdi:first-of-type")).to_have_text([t.names[0] for t in active])
    expect(panel.locator(".state")).to_have_text([topic.activity.state for topic in active])

    panel.locator("li a").first.click()
    sizes = [str(run.size) for run in result.history(active[0].community_id).typed.items[::-1]]
    expect(panel.get_by_role("img", name=f"runs: {', '.join(sizes)}.")).to_be_visible()
    expect(panel.locator(".plot .point")).to_have_count(len(sizes))

    page.get_by_role("link", name="See the likely pairs").click()
    pair = result.duplicates().typed.items[0]
    for text in (pair.reason, *(entity.id for entity in pair.entities)):
        expect(panel.locator("li").first).to_contain_text(text)

    page.locator("#query").fill(QUESTION)
    if kind == "served":
        facts = result.recall(QUESTION, limit=8).typed.items
        expect(page.locator("#facts li")).to_contain_text([fact.context for fact in facts])
    else:
        expect(panel).to_contain_text("For the facts that answer a question, use")

    page.locator("#query").fill("docker")
    page.locator("#found").get_by_role("link", name="Docker", exact=True).click()
    expect(page.locator("#neighbourhood .textpoint")).to_have_count(12)
    edge = next(e for e in result.neighbours("Tools/docker").typed.items if e.context)
    expected_text = f"{edge.context} · {edge.time.day} {edge.time:%b}"
    expect(page.locator("#edges")).to_contain_text(expected_text)
    expect(page).to_have_title(re.compile("^Docker · "))
