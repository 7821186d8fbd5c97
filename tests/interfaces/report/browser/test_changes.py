"""What the page says about changes, erasures, earlier runs, aliases and unclear input."""

import re

import pytest

from tests.interfaces.report.browser.serving import serve_page
from tests.support.report_harness import ReportHarness, make_library_graph
from tests.support.sample_graphs import make_clique_pairs, make_weighted_edge

pytestmark = pytest.mark.browser

RUNNING = ["marathon", "shoes", "tempo", "stretching", "fryer"]
BAKING = ["sourdough", "starter", "flour", "oven"]


def make_edges(*cliques):
    pairs = (pair for names in cliques for pair in make_clique_pairs(names))
    return [make_weighted_edge(*(f"Concepts/{name}" for name in pair), 1) for pair in pairs]


def name_vertices(*names):
    return {f"Concepts/{name}": {"name": name} for name in names}


@pytest.fixture
def harness(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.run(make_edges(RUNNING, BAKING), name_vertices(*RUNNING, *BAKING))
    return harness


@pytest.fixture
def server(harness, exit_stack):
    return exit_stack.enter_context(serve_page(harness))


def test_run_that_changed_only_edges_counts_them(visit, expect, harness, server):
    edges = make_edges(RUNNING, BAKING)[1:]
    edges += [edges[0] | {"relation": relation} for relation in ("USES", "LIKES")]
    harness.run(edges, name_vertices(*RUNNING, *BAKING))
    changes = visit(server.url).locator("#changes")
    expect(changes).to_contain_text(re.compile(r"2\sedges added, 1\sedge removed"))
    expect(changes).not_to_contain_text("Nothing changed")


def test_erasure_is_described_as_such(visit, expect, harness, server):
    survivors = RUNNING[2:4]
    vertices = name_vertices(*survivors, "fryer", "zone") | {"Concepts/tempo": {"name": "pace"}}
    harness.run(make_edges([*survivors, "zone"]), vertices, allow_shrink=True)
    changes = visit(server.url).locator("#changes")
    expect(changes).to_contain_text(re.compile(r"6\snames were erased"))
    expect(changes).to_contain_text("The names in its label were erased")
    expect(changes).to_contain_text("fryer lost its edges, and left")
    expect(changes).not_to_contain_text(re.compile("null|leaves out|marathon|sourdough"))


def test_point_in_history_shows_members_then_and_ended_topic_opens(visit, expect, harness, server):
    topic_ids = harness.read_community_ids()
    vertices = name_vertices(*RUNNING, *BAKING, "medal")
    harness.run(make_edges([*RUNNING, *BAKING, "medal"]), vertices)
    ended_id, kept_id = topic_ids["Concepts/oven"], topic_ids["Concepts/shoes"]
    assert harness.read_community_ids()["Concepts/oven"] == kept_id

    page = visit(f"{server.url}#community={kept_id}", expected_failures=["404"])
    page.locator("#panel .plot:has(svg)").click(position={"x": 45, "y": 40})
    expect(page.locator("#past")).to_contain_text(re.compile(r"Then it had 5\smembers, as \w+"))
    assert sorted(page.locator("#past a.entity").all_inner_texts()) == sorted(RUNNING)

    page.goto(f"{server.url}#community={ended_id}")
    expect(page.locator("#panel")).to_contain_text(re.compile("This topic has ended.*merged into"))
    page.locator("#at").select_option(index=2)
    expect(page.locator("#past a.entity")).to_have_count(len(BAKING))


def test_eleventh_run_is_on_next_page(visit, expect, harness, server):
    first_run_id = harness.storage.log.list_runs(1)[0].id
    for _ in range(10):
        harness.run()
    page = visit(server.url)
    expect(page.locator("#runs li")).to_have_count(10)
    page.locator("#runs-next").click()
    expect(page.locator("#runs li")).to_have_text([re.compile(first_run_id)])


@pytest.mark.parametrize(
    ("text", "expected"), [("maraton", "Concepts/marathon"), ("oven", "Tools/oven")]
)
def test_unclear_stage_source_asks_and_starts_no_run(
    visit, expect, harness, server, text, expected
):
    vertices = name_vertices(*RUNNING, *BAKING) | {"Tools/oven": {"name": "oven"}}
    harness.run(make_edges(RUNNING, BAKING), vertices)
    page = visit(server.url)
    expect(page.locator("#figures")).to_be_visible()
    page.locator("#options summary").click()
    page.get_by_label("sssp", exact=True).check()
    page.locator("#source-sssp").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text(re.compile(f"Which entity.*{expected}"))
    assert len(harness.storage.log.list_runs(10)) == 2


@pytest.mark.parametrize("text", ["kiln", "klin"])
def test_found_entity_is_not_contradicted_below(visit, expect, harness, server, text):
    doubtful_edge = make_edges(["kiln", "oven"])[0] | {"confidence": 0.1}
    harness.run(
        [*make_edges(RUNNING, BAKING), doubtful_edge], name_vertices(*RUNNING, *BAKING, "kiln")
    )
    page = visit(f"{server.url}#find={text}")
    expect(page.locator("#found a.entity")).to_have_text(["kiln"])
    expect(page.locator("#facts")).to_contain_text(re.compile("low confidence|Choose an entity"))


def test_path_marks_alias_without_hop_and_heavier_namesake_is_first(
    visit, expect, harness, server, tmp_path
):
    aliases = tmp_path / "aliases.csv"
    aliases.write_text("source,target\nConcepts/fryer,Concepts/oven\n")
    vertices = name_vertices(*RUNNING, *BAKING) | {"Concepts/a-stray": {"name": "flour"}}
    harness.run(make_edges(RUNNING, BAKING), vertices, aliases=aliases)
    page = visit(f"{server.url}#entity=Concepts/shoes&to=starter")
    expect(page.locator("#path li")).to_have_text(
        [re.compile(text) for text in ("^shoes", "fryer", "^= alias oven", "starter")]
    )
    expect(page.locator("#path")).to_contain_text(re.compile(r"2\shops"))
    page.locator("#query").fill("flour")
    expect(page.locator("#found li")).to_have_text(
        [re.compile("Concepts/flour"), re.compile("a-stray")]
    )


def test_list_keeps_order_and_page_and_escape_closes_options(visit, expect, harness, server):
    edges, vertices = make_library_graph()
    harness.run([edge | {"last_seen": "2026-01-01"} for edge in edges], vertices, allow_shrink=True)
    page = visit(server.url)
    page.locator("#order-activity").click()
    expect(page.locator("#order-activity")).to_have_attribute("aria-current", "true")
    page.locator("#list-next").click()
    expect(page.locator("#panel .pager")).to_contain_text("11\u201320")
    page.locator("#panel a.community").first.click()
    page.locator("#panel").get_by_role("link", name="All communities").click()
    expect(page.locator("#panel .pager")).to_contain_text("11\u201320")
    expect(page.locator("#order-activity")).to_have_attribute("aria-current", "true")

    page.locator("#options summary").click()
    expect(page.locator("#stage-choices")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#stage-choices")).to_be_hidden()


def test_statement_is_shown_in_search_and_on_entity(visit, expect, harness, server):
    vertices = name_vertices(*RUNNING, *BAKING)
    vertices["Concepts/oven"]["description"] = "Burns the <b>crust</b>"
    harness.run(make_edges(RUNNING, BAKING), vertices)
    page = visit(f"{server.url}#find=crust")
    page.locator("#facts li", has_text="Burns the <b>crust</b>").locator("a.entity").click()
    expect(page.locator("#statements")).to_have_text("Burns the <b>crust</b>")
    report = visit(f"{harness.write_report().as_uri()}#entity=Concepts/oven")
    expect(report.locator("#statements")).to_have_text("Burns the <b>crust</b>")
