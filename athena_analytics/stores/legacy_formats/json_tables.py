"""Conversion of the JSON topics and changes of legacy formats to a snapshot's tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from athena_analytics.analysis.id_encoding import encode_community_id
from athena_analytics.analysis.limits import MAX_LABEL_NAMES
from athena_analytics.snapshot.history_schema import CHANGES, to_decoded_schema
from athena_analytics.snapshot.schema import TOPICS

type Document = Mapping[str, Any]


def build_topics_table(topics: Iterable[tuple[str, int, Document]]) -> pa.Table:
    """Return a `TOPICS` table of `topics`, each an id as JSON text, a size and a summary."""
    return pa.Table.from_pylist([_convert_topic(*topic) for topic in topics], TOPICS)


def build_changes_table(runs: Iterable[tuple[str, Iterable[Document]]]) -> pa.Table:
    """Return a `CHANGES` table of `runs`, each a run id and that run's events."""
    rows = [
        {**row, "run_id": run_id} for run_id, events in runs for row in _convert_events([*events])
    ]
    return pa.Table.from_pylist(rows, to_decoded_schema(CHANGES))


def _convert_topic(json_id: str, size: int, summary: Document) -> Document:
    """Return a `TOPICS` row. The oldest formats lack the level, the label or the label's names."""
    member_names = [member["name"] or member["_id"] for member in summary["members"]]
    label = summary.get("label")
    names = summary.get("names")
    if not names:
        names = [label] if label else member_names[:MAX_LABEL_NAMES]
    collection_sizes = summary.get("collections") or {}
    return {
        **summary,
        "community_id": json_id,
        "size": size,
        "scope": summary.get("tenant"),
        "level": summary.get("level") or 1,
        "parent": _to_json_id(summary.get("parent")),
        "child_count": summary.get("child_count") or 0,
        "label": label or ", ".join(names),
        "names": names,
        "collections": [{"name": name, "size": count} for name, count in collection_sizes.items()],
        "links": [
            {**link, "community_id": encode_community_id(link["community_id"])}
            for link in summary.get("links") or ()
        ],
    }


def _convert_events(events: list[Document]) -> Iterator[Document]:
    """Yield the `CHANGES` rows for one run's `events`.

    An event of the kind `counts` has one tenant's total for each kind. It becomes a row for each
    kind that has more changes than events.
    """
    event_counts = Counter((event["kind"], event.get("tenant")) for event in events)
    for event in events:
        if event["kind"] == "counts":
            tenant = event["tenant"] or None
            for kind, total_count in event["counts"].items():
                unlisted_count = total_count - event_counts[kind, tenant]
                if unlisted_count > 0:
                    yield {"kind": kind, "scope": tenant, "count": unlisted_count}
        else:
            yield {
                **event,
                "community_id": _to_json_id(event.get("community_id")),
                "other_id": _to_json_id(event.get("other_id")),
                "names": event.get("names") or _split_label(event.get("label")),
                "other_names": event.get("other_names") or _split_label(event.get("other_label")),
                "scope": event.get("tenant"),
                "count": 1,
            }


def _split_label(label: str | None) -> list[str]:
    """Split `label` at its commas, because erasure matches individual names."""
    return label.split(", ") if label else []


def _to_json_id(topic_id: object) -> str | None:
    return None if topic_id is None else encode_community_id(topic_id)
