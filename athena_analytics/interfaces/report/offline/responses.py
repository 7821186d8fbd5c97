"""The query responses that a report embeds: runs, rankings, changes and histories."""

import re
from typing import Any, get_args

from athena_analytics.analysis.limits import MAX_STORED_NAME_CHARACTERS
from athena_analytics.interfaces.report.offline.columns import list_largest_topics
from athena_analytics.queries import bridges, changes, duplicates, history, overview, stages
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.responses import QueryResponse
from athena_analytics.stores.run_record import RunRecord, get_utc_time

MAX_LIST_LENGTH = 100  # The items of each ranking, and the topics whose history is embedded.
RUN_COUNT = 10

# A report may be shared, so it has only these fields of a record, and no server settings.
_RECORD_FIELDS = {
    *("id", "state", "dry_run", "started_at", "finished_at", "timings", "directed", "backend"),
    *("vertex_count", "edge_count", "community_count", "topic_counts", "bridge_count"),
    *("lone_count", "duplicate_count", "modularity", "written", "removed", "changes"),
    *("added_edges", "removed_edges"),
    *("operation", "error", "warnings", "fallback_reason"),
}
_HISTORY_FIELDS = {
    "items": {"__all__": {"finished_at", "run_id", "names", "size", "activity", "events"}}
}
# A URL, or the directories of an absolute path.
_LOCATION_PATTERN = re.compile(r"\b\w+://[^\s'\"]*[\w/]|(?<![\w.])(?:/[^\s/'\"]+)+(?=/)")
_MAX_MESSAGE_LENGTH = 600


class ReportResponses:
    """The responses from which the page builds its health banner, its runs and its short lists."""

    def __init__(self, reader: ScopeReader) -> None:
        self._owner = reader.owner_fields
        summary = overview.get_overview(reader)
        self._overview = summary.model_dump()
        self._overview["result"] = summary.result and _dump_record(summary.result)
        if last_run := self._overview["last_run"]:
            last_run["error"] = _redact_locations(last_run["error"])
        self._runs = list(map(_dump_record, reader.runs.list_runs(RUN_COUNT)))
        self._changes = changes.list_changes(reader, limit=RUN_COUNT).model_dump()["items"]
        lists: dict[str, QueryResponse] = {
            "duplicates": duplicates.list_duplicates(reader, limit=MAX_LIST_LENGTH),
            **{
                by: bridges.list_bridges(reader, by=by, limit=MAX_LIST_LENGTH)
                for by in get_args(bridges.BridgeOrder)
            },
            **{
                f"top {name}": stages.list_top_entities(reader, name, limit=MAX_LIST_LENGTH)
                for name in summary.stages
            },
        }
        self._lists = {name: response.model_dump() for name, response in lists.items()}
        largest_ids = reader.snapshot.topics["community_id"].take(
            list_largest_topics(reader, MAX_LIST_LENGTH)
        )
        self._histories = [
            history.get_history(reader, id_, kind="topic").model_dump(include=_HISTORY_FIELDS)
            for id_ in largest_ids.to_pylist()
        ]

    def list_entity_ids(self) -> list[str]:
        """Return the ids of the entities that the responses refer to."""
        items = [item for response in self._lists.values() for item in response["items"]]
        items += [event for run in self._changes for event in run["events"]]
        return [
            entity["_id"]
            for item in items
            for entity in item.get("entities", [item])
            if entity["_id"]
        ]

    def to_dict(self, max_count: int) -> dict[str, Any]:
        """Return the responses, with at most `max_count` items in each list."""
        return {
            "written_at": get_utc_time(),
            "owner": self._owner,
            "overview": self._overview,
            "runs": self._runs,
            "lists": {
                name: {
                    "items": _truncate_strings(response["items"][:max_count]),
                    "isTruncated": response["next_offset"] is not None
                    or len(response["items"]) > max_count,
                }
                for name, response in self._lists.items()
            },
            "changes": [
                run
                | {
                    "events": _truncate_strings(run["events"][:max_count]),
                    "isTruncated": len(run["events"]) > max_count,
                }
                for run in self._changes
            ],
            "histories": _truncate_strings(self._histories[:max_count]),
        }


def _dump_record(record: RunRecord) -> dict[str, Any]:
    """Return the `_RECORD_FIELDS` of `record`, without paths or URLs in its messages."""
    fields = record.model_dump(include=_RECORD_FIELDS)
    fields["stages"] = {
        name: {"state": report.state, "error": _redact_locations(report.error)}
        for name, report in record.stages.items()
    }
    fields["warnings"] = list(map(_redact_locations, record.warnings))
    return fields | {key: _redact_locations(fields[key]) for key in ("error", "fallback_reason")}


def _redact_locations(message: str | None) -> str | None:
    return message and _LOCATION_PATTERN.sub("…", message[:_MAX_MESSAGE_LENGTH])


def _truncate_strings(value: Any) -> Any:
    """Return a copy of `value` with its long strings truncated, except ids."""
    if isinstance(value, list):
        return list(map(_truncate_strings, value))
    if isinstance(value, dict):
        return {
            k: part if k.endswith("_id") else _truncate_strings(part) for k, part in value.items()
        }
    return value[:MAX_STORED_NAME_CHARACTERS] if isinstance(value, str) else value
