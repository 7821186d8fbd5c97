"""Exploring a result, in the report and on the served page."""

import itertools
import re
from urllib.parse import quote

import pytest

from athena_analytics.interfaces.report import offline
from tests.interfaces.report.browser.serving import open_page_url, serve_page
from tests.stores.arangodb.test_legacy_formats import FORMAT_1_DIRECTORY as RELEASED_DATABASE
from tests.stores.sqlite import legacy_formats as released
from tests.support.common import get_dataset_path
from tests.support.report_harness import ReportHarness, make_library_graph, open_report_harness
from tests.support.sample_graphs import (
    BREAD_IDS,
    HOME_IDS,
    SAMPLE_EDGES,
    UNSAFE_NAMES,
    WORK_IDS,
    make_clique_pairs,
    make_unsafe_name_graph,
)

pytestmark = pytest.mark.browser

KINDS = ["report", "served"]
GREY = "rgb(223, 227, 234)"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    edges, vertices = make_library_graph()
    harness = ReportHarness(tmp_path_factory.mktemp("library"))
    harness.run([edge for edge in edges if "shelf25" not in edge["_from"]], None)
    harness.run(edges, vertices, stages=["pagerank", "degree"])
    return harness


@pytest.fixture(scope="module")
def server(library):
    with serve_page(library) as server:
        yield server


@pytest.fixture(scope="module", params=KINDS)
def url(request, library, server):
    return server.url if request.param == "served" else library.write_report().as_uri()


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def set_fragment(page, fragment):
    page.evaluate("fragment => location.hash = fragment", fragment)


def click_point(point):
    # plotly.js covers the points with a transparent layer, which receives the click.
    point.click(force=True)


def list_grey_topics(page):
    """Return the first name of each topic that is grey on the map."""
    fills = page.locator("#map .point").evaluate_all("nodes => nodes.map(node => node.style.fill)")
    names = page.locator("#map .textpoint tspan:first-child").all_text_contents()
    return [name for name, fill in zip(names, fills, strict=True) if fill == GREY]


def find_overlaps(page, selector):
    """Return the pairs of elements matching `selector` whose bounding boxes overlap."""
    boxes = page.locator(selector).evaluate_all(
        "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    )
    return [
        (a, b)
        for a, b in itertools.combinations(boxes, 2)
        if max(a["left"], b["left"]) < min(a["right"], b["right"])
        and max(a["top"], b["top"]) < min(a["bottom"], b["bottom"])
    ]


def test_front_page_shows_metrics_changes_and_map(visit, expect, url):
    page = visit(url, timezone_id="Asia/Tokyo")
    expect(page.locator("#verdict")).to_contain_text(re.compile(r"All is well.*\d\d:\d\d GMT\+9"))
    expect(page.locator("#figures")).to_contain_text("Communities27with 3 finer topics")
    expect(page.locator("#figures")).to_contain_text("how clear the groups are")
    expect(page.locator("#changes")).to_contain_text("1 community born")
    expect(page.locator("#changes")).to_contain_text("5 entities arrived")
    expect(page.locator("#bridges [aria-current=true]")).to_have_text("Most important")
    expect(page.locator("#bridges li").first).to_contain_text("mail0 connects")
    expect(page.locator("#modularity .point")).to_have_count(2)
    page.locator("#stages").get_by_role("link", name="degree").click()
    expect(page.locator("#stages li").first).to_contain_text(re.compile(r"^libc6.*31$"))

    expect(page.locator("#picture")).to_contain_text("The 24 largest of 27 communities")
    expect(page.locator("#map .point")).to_have_count(24)
    assert find_overlaps(page, "#map .point") == find_overlaps(page, "#map .textpoint") == []

    # A name with a comma is one name, on the map and in a list.
    assert "Washington, D.C." in page.locator("#map tspan").all_text_contents()
    assert "Washington, D.C." in page.locator("#panel bdi").all_text_contents()


def test_map_click_descends_and_breadcrumbs_ascend(visit, expect, url):
    page = visit(url)
    panel = page.locator("#panel")
    click_point(page.locator("#map .point").first)
    expect(page.locator("#map .point")).to_have_count(3)
    expect(panel).to_contain_text("60 members: Projects 60")
    expect(panel.locator("#children li")).to_have_count(3)
    click_point(page.locator("#map .textpoint", has_text="web"))
    expect(panel).to_contain_text("Its cohesion is 76%: that share of its members’ neighbours")  # noqa: RUF001
    expect(panel.locator("li", has_text="60 pairs")).to_have_count(2)
    expect(page.locator("#trail a")).to_have_count(3)
    page.locator("#trail a").nth(1).click()
    expect(panel).to_contain_text("60 members: Projects 60")
    page.locator("#trail").get_by_role("link", name="All communities").click()
    expect(page.locator("#map .point")).to_have_count(24)


def test_entity_view_highlights_reached_communities_and_shows_weights(visit, expect, url):
    page = visit(f"{url}#entity=Tools/libc6")
    expect(page.locator("#map .point")).to_have_count(24)
    assert list_grey_topics(page) == ["Washington, D.C."]
    expect(page.locator("#why")).to_contain_text("Of its weight of 132.5, 91% goes to its own")
    expect(page.locator("#values li", has_text="degree 31")).to_contain_text("rank 1")
    expect(page.locator("#joins")).to_contain_text("of 25")
    expect(page.locator("#edges li").first).to_contain_text("→ USES shelf00-0")
    click_point(page.locator("#neighbourhood .point").first)
    expect(page.locator("#panel h2")).to_have_text("shelf00-0")
    expect(page.locator("#picture")).to_contain_text("it reaches no other")


def test_entity_view_shows_related_entities_and_path(visit, expect, server):
    page = visit(f"{server.url}#entity=Projects/mail0")
    expect(page.locator("#related li")).to_have_count(6)
    target_input = page.locator("#to")
    path = page.locator("#path")
    target_input.fill("shelf07")
    target_input.press("Enter")
    path.get_by_role("link", name="shelf07-1", exact=True).click()
    steps = ["mail0", "libc6", "shelf07-0", "shelf07-1"]
    expect(path.locator(".entity")).to_have_text(steps)
    page.reload()
    expect(path.locator(".entity")).to_have_text(steps)
    target_input.fill("washington")
    target_input.press("Enter")
    expect(path).to_contain_text("No path connects them.")


def test_pagination_and_ranking_survive_back_and_new_tab(visit, expect, url):
    def read_list_items(page):
        expect(page.locator("#members .pager")).to_contain_text(re.compile("11.20 of 60"))
        expect(page.locator("#bridges [aria-current=true]")).to_have_text("Widest")
        expect(page.locator("#bridges .pager")).to_contain_text(re.compile("11.20 of"))
        return page.locator("#members li, #bridges li").all_text_contents()

    page = visit(url)
    page.locator("#panel li a").first.click()
    page.locator("#members").get_by_role("link", name="Next").click()
    page.get_by_role("link", name="Widest").click()
    expect(page.locator("#bridges li").first).to_contain_text("libc6")
    page.locator("#bridges").get_by_role("link", name="Next").click()
    expected_items = read_list_items(page)
    shared_url = page.url
    page.locator("#members li a").first.click()
    expect(page.locator("#why")).to_be_visible()
    assert "by=score" in page.url
    page.go_back()
    assert read_list_items(page) == read_list_items(visit(shared_url)) == expected_items


def test_search_works_from_url_and_keyboard(visit, expect, url):
    page = visit(f"{url}#find=angstro+GROSSE", expected_failures=["404"])
    expect(page.locator("#query")).to_have_value("angstro GROSSE")
    expect(page.locator("#found .entity")).to_have_text(["Große Ångström"])
    page.locator("#query").fill("")
    page.keyboard.type("Mail")
    expect(page.locator("#panel h2")).to_contain_text("Mail")  # A prefix has ten matches too.
    expect(page.locator("#found .entity")).to_have_count(10)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#panel h2")).to_have_text("mail0")
    expect(page.locator("#panel h2")).to_be_focused()
    page.go_back()
    expect(page.locator("#query")).to_have_value("Mail")
    for fragment in ("entity=Tools/nothing", "community=9999&page=-1&by=none&stage=none"):
        set_fragment(page, fragment)
        expect(page.locator("#panel")).to_contain_text(re.compile("Not found.*(nothing|9999)"))


def test_back_restores_scroll_position(visit, expect, url):
    page = visit(url, phone=True)
    bridge = page.locator("#bridges .entity").nth(8)
    expect(page.locator("#changes summary").first).to_be_visible()
    expect(page.locator("#map .point").first).to_be_visible()
    bridge.scroll_into_view_if_needed()
    expected_box = bridge.bounding_box()
    bridge.tap()
    expect(page.locator("#panel h2")).to_have_text(bridge.text_content())
    expect(page.locator("#panel h2")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#panel h2")).to_have_text("Communities")
    expect(bridge).to_be_in_viewport()
    assert bridge.bounding_box() == pytest.approx(expected_box, abs=1)


@pytest.mark.parametrize(
    ("fragment", "selector", "title"),
    [
        (
            "entity=Tools/libc6&to=Projects/web3",
            "#path li:last-child",
            "Path to Projects/web3 · libc6",
        ),
        ("entity=Tools/libc6&page=2", "#edges .pager", "libc6"),
        ("by=score", "#bridges li:first-child", "Top bridges"),
        ("find=shelf", "#found li:first-child", ".*“shelf”"),
    ],
)
def test_shared_url_scrolls_to_target_and_sets_title(
    visit, expect, server, fragment, selector, title
):
    page = visit(f"{server.url}#{fragment}", phone=True)
    expect(page.locator(selector)).to_be_in_viewport()
    expect(page).to_have_title(re.compile(f"^{title} · Communities and bridges"))


def test_map_caption_counts_selected_small_community_separately(visit, expect, url):
    page = visit(f"{url}#entity=Concepts/shelf25-3")
    expect(page.locator("#picture")).to_contain_text("The ringed one and the 23 largest of 27")
    page.locator("#topics a").click()
    expect(page.locator("#members")).to_be_visible()
    expect(page.locator("#picture")).to_contain_text("The ringed one and the 23 largest of 27")


@pytest.mark.parametrize("kind", KINDS)
def test_entity_with_more_weight_to_other_community_is_explained(
    visit, expect, exit_stack, tmp_path, kind
):
    large = [f"Tools/large{i}" for i in range(12)]
    small = [f"Tools/small{i}" for i in range(4)]
    bridge_edges = [("Tools/torn", other) for other in (*large[:3], *small[:2])]
    harness = ReportHarness(tmp_path)
    harness.run([*make_clique_pairs(large), *make_clique_pairs(small), *bridge_edges])
    page = visit(exit_stack.enter_context(open_page_url(harness, kind)) + "#entity=Tools/torn")
    expect(page.locator("#why")).to_contain_text("40% goes to its own community and 60% to the")
    # Its own community weighs 12 + 2 + 5, and the next 132 + 3.
    expect(page.locator("#why")).to_contain_text(re.compile("does not decide.* 11% .* and 2% "))


@pytest.mark.parametrize("kind", KINDS)
def test_parallel_edges_are_summed_in_neighbourhood(visit, expect, exit_stack, tmp_path, kind):
    heavy = [{"_from": "Tools/hub", "_to": f"Tools/once{i}", "weight": 2} for i in range(14)]
    harness = ReportHarness(tmp_path)
    harness.run([*heavy, *[("Tools/hub", "Tools/repeated")] * 3])
    page = visit(exit_stack.enter_context(open_page_url(harness, kind)) + "#entity=Tools/hub")
    expect(page.locator("#neighbourhood .textpoint")).to_have_count(12)
    expect(page.locator("#neighbourhood")).to_contain_text("repeated")


@pytest.mark.parametrize("kind", KINDS)
def test_isolated_entities_are_counted_and_not_drawn(visit, expect, exit_stack, tmp_path, kind):
    harness = ReportHarness(tmp_path)
    harness.run(SAMPLE_EDGES, [*WORK_IDS, *HOME_IDS, *BREAD_IDS, "Tools/alone", "Tools/apart"])
    page = visit(exit_stack.enter_context(open_page_url(harness, kind)))
    expect(page.locator("#panel")).to_contain_text("Not listed: 2 entities without a neighbour.")
    expect(page.locator("#figures")).to_contain_text("Communities3")
    set_fragment(page, "entity=Tools/alone")
    expect(page.locator("#panel")).to_contain_text("it has no neighbour")
    expect(page.locator("#picture")).to_contain_text("3 communities. Lines are")
    expect(page.locator("#map .point")).to_have_count(3)


def test_search_and_results_are_in_phone_viewport(visit, expect, url):
    page = visit(url, phone=True)
    expect(page.locator("#query")).to_be_in_viewport(ratio=1)
    page.locator("#query").fill("washington")
    expect(page.locator("#found li")).to_be_in_viewport(ratio=1)


def test_pager_keeps_focus_on_first_and_last_page(visit, expect, url):
    page = visit(f"{url}#list=2")
    page.locator("#list-next").press("Enter")
    expect(page.locator("#panel .pager")).to_contain_text(re.compile("21.27 of 27"))
    expect(page.locator("#list-previous")).to_be_focused()
    for rows in ("11.20", "^1.10"):
        page.keyboard.press("Enter")
        expect(page.locator("#panel .pager")).to_contain_text(re.compile(rows))
    expect(page.locator("#list-next")).to_be_focused()


def test_double_click_on_circle_descends_one_level(visit, expect, url):
    page = visit(url)
    click_point(page.locator("#map .point").first)
    expect(page.locator("#map .point")).to_have_count(3)
    expected_url = page.url
    page.locator("#map .point").first.hover(force=True)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.url == expected_url


def test_click_on_end_of_neighbour_label_opens_entity(visit, expect, url):
    page = visit(f"{url}#entity=Concepts/shelf01-1")
    name = page.locator("#neighbourhood .textpoint", has_text="Washington, D.C.")
    name.click(force=True, position={"x": name.bounding_box()["width"] - 2, "y": 5})
    expect(page.locator("#panel h2")).to_have_text("Washington, D.C.")


def test_report_search_finds_topic_by_label(visit, expect, library):
    page = visit(f"{library.write_report().as_uri()}#find=WASHINGTON, d")
    expect(page.locator("#found-topics li")).to_have_count(1)
    page.locator("#found-topics a").click()
    expect(page.locator("#members li").first).to_have_text("Washington, D.C.")


def test_entity_link_renders_on_phone_in_dark_theme(visit, expect, url):
    page = visit(f"{url}#entity=Tools/libc6", phone=True, color_scheme="dark")
    expect(page.locator("#map .textpoint text").first).to_have_css("fill", "rgb(230, 233, 240)")
    expect(page.locator("#panel h2")).to_be_in_viewport()
    expect(page.locator("#neighbourhood")).to_be_in_viewport(ratio=1)
    assert fits_viewport(page)
    page.locator("#bridges .entity").first.tap()
    expect(page.locator("#panel h2")).to_have_text("mail0")
    expect(page.locator("#panel h2")).to_be_in_viewport()
    expect(page.locator("#picture")).to_contain_text("That of mail0")
    page.locator("#map .point").first.tap(force=True)
    expect(page.locator("#map .point")).to_have_count(3)


def test_truncated_report_shows_omitted_counts(visit, expect, tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "MAX_ENTITY_COUNT", 20)
    monkeypatch.setattr("athena_analytics.interfaces.report.offline.responses.MAX_LIST_LENGTH", 2)
    harness = ReportHarness(tmp_path)
    harness.run(*make_library_graph(), stages=["degree"])
    page = visit(f"{harness.write_report().as_uri()}#list=2")
    expect(page.locator("#panel")).to_contain_text("This report leaves out 10 more.")
    expect(page.locator("#bridges")).to_contain_text("This report leaves out 24 more.")
    expect(page.locator("#stages")).to_contain_text("leaves out all after the first 2")
    set_fragment(page, "find=shelf")
    page.locator("#found").get_by_role("link", name="Next").click()
    expect(page.locator("#found")).to_contain_text("holds 20 of the 204 entities")
    set_fragment(page, "find=nothing")
    expect(page.locator("#found-topics")).to_contain_text("holds the 20 largest topics")
    set_fragment(page, "entity=Tools/libc6&joins=3")
    expect(page.locator("#edges")).to_contain_text("This report leaves out 25 more.")
    expect(page.locator("#joins")).to_contain_text("This report leaves out 10 more.")
    page.locator("#topics a").click()
    expect(page.locator("#members")).to_contain_text("This report leaves out 6 more.")


@pytest.mark.slow
def test_debian_report_finds_package_and_highlights_reached_communities(visit, expect, tmp_path):
    harness = ReportHarness(tmp_path)
    harness.graph = get_dataset_path("data/debian")
    harness.run()
    page = visit(f"{harness.write_report().as_uri()}#find=librust-serde-json-dev")
    page.locator("#found .entity").first.click()
    expect(page.locator("#topics li").first).to_contain_text("rust")
    expect(page.locator("#edges li")).to_have_count(8)
    set_fragment(page, "entity=Tools/libc6")
    expect(page.locator("#picture")).to_contain_text("That of libc6 is ringed, and those that it")
    expect(page.locator("#map .point")).to_have_count(24)
    assert list_grey_topics(page) == []
    page.set_viewport_size({"width": 390, "height": 844})
    for community in range(1, 5):
        set_fragment(page, f"community={community}")
        expect(page.locator("#panel")).to_contain_text(f"Community {community} ")
        expect(page.locator("#picture")).not_to_have_attribute("aria-busy", "true")
        expect(page.locator("#map .point").first).to_be_visible()
        assert find_overlaps(page, "#map .textpoint") == []


@pytest.mark.parametrize("kind", KINDS)
def test_markup_in_names_is_rendered_as_text(visit, expect, exit_stack, harness, kind):
    edges, vertices = make_unsafe_name_graph()
    edges = [
        {"_from": a, "_to": b, "relation": UNSAFE_NAMES[0], "context_nuance": UNSAFE_NAMES[1]}
        for a, b in edges
    ]
    harness.run(edges[:3], list(vertices)[:3])
    harness.run(edges, vertices, stages=["degree"])
    harness.attempt_run(relations=[UNSAFE_NAMES[0], UNSAFE_NAMES[1]], dry_run=True)
    page = visit(exit_stack.enter_context(open_page_url(harness, kind)), phone=True)

    def assert_shown_as_text(selector, text):
        expect(page.locator(selector)).to_contain_text(text)
        assert page.locator("img, .plot a, main script, [href$=elsewhere][href^='/']").count() == 0
        assert fits_viewport(page)

    for selector in ("#map", "#panel", "#bridges", "#stages", "#changes"):
        assert_shown_as_text(selector, "<img src=x")
    assert_shown_as_text("#map", '<a href="/elsewhere">')
    assert_shown_as_text("#runs", "<img src=x")
    prefixes = ["<img src=x", "</script>", "&amp; $data", r"\u001b[2J", r"\u202eשמש", "longlong"]
    for id_, prefix in zip(vertices, prefixes, strict=True):
        set_fragment(page, f"entity={id_}")
        assert_shown_as_text("#panel h2", prefix)
    set_fragment(page, "entity=Tools/n1&to=Concepts/n1")
    assert_shown_as_text("#neighbourhood", "<img src=x")
    assert_shown_as_text("#edges", "→ <img src=x")
    assert_shown_as_text("#edges", "</script><script>")
    for selector in ("#related", "#path") if kind == "served" else ():
        assert_shown_as_text(selector, "<img src=x")
    page.locator("#topics a").click()
    assert_shown_as_text("#trail", "<img src=x")
    assert_shown_as_text("#members", "</script>")
    set_fragment(page, f"find={quote(UNSAFE_NAMES[0])}")
    assert_shown_as_text("#panel h2", "Search for “<img src=x")
    assert_shown_as_text("#found", "<img src=x")
    assert_shown_as_text("#found-topics" if kind == "report" else "#facts", "<img src=x")
    assert page.title().endswith("Athena")


@pytest.mark.parametrize("kind", KINDS)
def test_precomputed_ids_of_any_json_type_stay_distinct(visit, expect, exit_stack, tmp_path, kind):
    ids = [2**53, 2**53 + 1, 7, "7", "a/b?c", 1e-7, [1], {"1": 2}, None]
    groups = [[f"Tools/group{index}-{i}" for i in range(2)] for index in range(len(ids))]
    vertices = {
        v: {"community_id": id_} for id_, members in zip(ids, groups, strict=True) for v in members
    }
    harness = ReportHarness(tmp_path)
    harness.run(list(map(tuple, groups)), vertices, backend="precomputed")
    page = visit(exit_stack.enter_context(open_page_url(harness, kind)))
    for index in range(len(ids) - 1):
        page.locator("#panel").get_by_role("link", name=f"group{index}").click()
        expect(page.locator("#members li")).to_have_text([f"group{index}-0", f"group{index}-1"])
        page.locator("#panel").get_by_role("link", name="All communities").click()
    set_fragment(page, f"entity={groups[-1][0]}")
    expect(page.locator("#panel")).to_contain_text(re.compile("Belongs tono community", re.I))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("store", "version"), [("files", 1), ("files", 2), ("arango", 2)])
def test_legacy_result_shows_which_views_need_new_run(
    visit, expect, exit_stack, tmp_path, kind, store, version
):
    harness = exit_stack.enter_context(open_report_harness(tmp_path, store))
    if harness.fake_server:
        harness.fake_server.database.load_directory(RELEASED_DATABASE)
    else:
        released.restore_legacy_state(harness.state, version)
    page = visit(
        exit_stack.enter_context(open_page_url(harness, kind)) + "#find=dock",
        expected_failures=["409"],
    )
    expect(page.locator("#bridges li").first).to_contain_text("connects")
    page.locator("#found .entity").click()
    expect(page.locator("#panel")).to_contain_text("one more run")
    expect(page.locator("#joins li")).to_have_count(2 if version == 2 else 0)
    page.locator("#topics a").click()
    expect(page.locator("#members")).to_contain_text("grpc", ignore_case=True)
    expect(page.locator("#map .point").first).to_be_visible()


def test_report_renders_without_result_and_for_empty_graph(visit, expect, harness):
    page = visit(harness.write_report().as_uri())
    expect(page.get_by_text("athena-analytics run")).to_be_visible()
    harness.run([])
    harness.write_report()
    page.reload()
    expect(page.locator("#duration .point")).to_have_count(1)
    expect(page.locator("#figures")).to_contain_text("Entities0")
