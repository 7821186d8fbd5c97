"""The excerpts of the stored result that `run` and `demo` print."""

from athena_analytics.queries.bridges import list_bridges
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.text import format_for_terminal, sanitize_text
from athena_analytics.queries.topics import list_topics_by_parent

_BRIDGE_COUNT = 5
_MAX_LINE_CHARACTERS = 600


def print_communities(reader: ScopeReader) -> None:
    """Print the largest communities of `reader`, without the pagination hint."""
    first_page = list_topics_by_parent(reader).model_copy(update={"next_offset": None})
    print(f"\n{format_for_terminal(first_page)}")


def print_top_bridges(reader: ScopeReader) -> None:
    """Print the most important bridges of `reader`, if any, and the communities they connect."""
    top_bridges = list_bridges(reader, limit=_BRIDGE_COUNT).mark_duplicate_names().items
    if top_bridges:
        print("\nTop bridges")
    for bridge in top_bridges:
        if not bridge.other_community:
            continue
        line = f"{bridge.caption} connects “{bridge.label}” with “{bridge.other_community.label}”"
        print(sanitize_text(f"{line}.", _MAX_LINE_CHARACTERS))
