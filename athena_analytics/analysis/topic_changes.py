"""Classification of the changes between the topics of the previous run and the current run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.entity_changes import add_change_kind
from athena_analytics.graph.types import Mask
from athena_analytics.snapshot.history_schema import CHANGES, concatenate_with_schema


def find_topic_changes(
    previous_topics: pa.Table, current_topics: pa.Table, flows: pa.Table
) -> pa.Table:
    """Return the `CHANGES` rows for the differences between `previous_topics` and `current_topics`.

    `flows` is `EntityChanges.flows`. The singleton community of an isolated entity is ignored.
    """
    is_not_isolated = (pc.field("size") > 1) | (pc.field("weight") > 0)
    previous_topics = previous_topics.filter(is_not_isolated)
    current_topics = current_topics.filter(is_not_isolated)
    flows = flows.filter(pc.is_in(flows["before"], previous_topics["community_id"]))
    flows = flows.filter(pc.is_in(flows["after"], current_topics["community_id"]))
    topics_by_kind = _classify_changes(previous_topics, current_topics, flows)
    return concatenate_with_schema(
        CHANGES, *(add_change_kind(kind, topics) for kind, topics in topics_by_kind)
    )


def add_label_names(
    changes: pa.Table, previous_topics: pa.Table, current_topics: pa.Table
) -> pa.Table:
    """Return `changes` with `names` and `other_names` set from the labels of their topics.

    The names are copied because a change is kept after its topics have ceased to exist.
    """
    topics = concatenate_with_schema(CHANGES, current_topics, previous_topics)
    names = topics["names"].take(find_topic_indexes(changes, topics))
    other_topics = pa.table({"community_id": changes["other_id"]})
    other_names = topics["names"].take(find_topic_indexes(other_topics, topics))
    is_relabelled = pc.equal(changes["kind"], "relabelled")
    other_names = pc.if_else(is_relabelled, changes["other_names"], other_names)
    changes = _set_column(changes, "names", names)
    return _set_column(changes, "other_names", other_names)


def find_topic_indexes(rows: pa.Table, topics: pa.Table) -> pa.ChunkedArray:
    """Return for each of `rows` the first index in `topics` of its `community_id`, or null."""
    return pc.index_in(rows["community_id"], topics["community_id"], skip_nulls=True)


def _classify_changes(
    previous_topics: pa.Table, current_topics: pa.Table, flows: pa.Table
) -> Iterator[tuple[str, pa.Table]]:
    """Yield each kind of topic change, with the topics to which it applies.

    A removed community is `merged` if at least half of its members moved to one community, and
    otherwise `gone`. A new one is `split` if at least half of its members came from one community,
    and otherwise `born`. A surviving one is `grown` or `shrunk` if its size differs. Subtopics have
    only splits and merges. A topic at any level can be `relabelled`.
    """
    previous = previous_topics.rename_columns({"size": "before"})
    current = current_topics.rename_columns({"size": "after"})
    # The row with the same id in the other run, or a row of nulls.
    predecessors = previous.take(find_topic_indexes(current, previous))
    successors = current.take(find_topic_indexes(previous, current))
    current = current.append_column("before", predecessors["before"].fill_null(0))
    previous = previous.append_column("after", successors["after"].fill_null(0))
    is_community = _is_top_level(current)
    was_community = _is_top_level(predecessors)

    created = current.filter(is_community & ~was_community)
    created = _add_majority_topic(created, flows, "after", "before")
    removed = previous.filter(_is_top_level(previous) & ~_is_top_level(successors))
    removed = _add_majority_topic(removed, flows, "before", "after")
    yield "born", created.filter(created["other_id"].is_null())
    yield "split", created.filter(created["other_id"].is_valid())
    yield "merged", removed.filter(removed["other_id"].is_valid())
    yield "gone", removed.filter(removed["other_id"].is_null())

    surviving = current.filter(is_community & was_community)
    current_sizes = np.asarray(surviving["after"])
    previous_sizes = np.asarray(surviving["before"])
    # The weight of a resize is the fraction of the community's weight that was added or removed.
    fractions = np.abs(current_sizes - previous_sizes) / np.maximum(current_sizes, previous_sizes)
    surviving = _set_column(surviving, "weight", pc.multiply(surviving["weight"], fractions))
    yield "grown", surviving.filter(current_sizes > previous_sizes)
    yield "shrunk", surviving.filter(current_sizes < previous_sizes)

    created = current.filter(~is_community & np.asarray(predecessors["level"].is_null()))
    created = _add_majority_topic(created, flows, "after", "before")
    removed = previous.filter(~_is_top_level(previous) & np.asarray(successors["level"].is_null()))
    removed = _add_majority_topic(removed, flows, "before", "after")
    yield "topic_split", created.filter(created["other_id"].is_valid())
    yield "topic_merged", removed.filter(removed["other_id"].is_valid())

    is_relabelled = pc.not_equal(current["label"], predecessors["label"])
    current = current.append_column("other_names", predecessors["names"])
    yield "relabelled", current.filter(is_relabelled)


def _is_top_level(topics: pa.Table) -> Mask:
    return np.array(pc.equal(topics["level"], 1).fill_null(False), np.bool_)


def _add_majority_topic(topics: pa.Table, flows: pa.Table, side: str, other_side: str) -> pa.Table:
    """Return `topics` with `other_id`: the other run's topic with at least half of their members.

    `side` is the run in which `topics` exist, "before" or "after", and `other_side` is the other.
    The size on `other_side` is set to 0. `other_id` is null if no topic has that many members.
    """
    flows = flows.sort_by([("count", "descending"), (other_side, "ascending")])
    largest_flows = flows.take(pc.index_in(topics["community_id"], flows[side]))
    is_majority = pc.greater_equal(pc.multiply(largest_flows["count"], 2), topics[side])
    other_ids = pc.if_else(is_majority, largest_flows[other_side], None)
    topics = _set_column(topics, other_side, pa.repeat(0, len(topics)))
    return topics.append_column("other_id", other_ids)


def _set_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
