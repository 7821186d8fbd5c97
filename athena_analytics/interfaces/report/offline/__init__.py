"""The offline report: the page, with as much of the stored result as fits in a small file."""

from pydantic_core import to_json

from athena_analytics.interfaces.export.atomic_file import write_atomically
from athena_analytics.interfaces.report import page
from athena_analytics.interfaces.report.offline.columns import build_columns
from athena_analytics.interfaces.report.offline.responses import ReportResponses
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.runtime.filesystems import Location
from athena_analytics.scopes import ALL_SCOPES, ScopeFilter
from athena_analytics.stores.result_store import Storage

MAX_BYTES = 9_900_000
MAX_ENTITY_COUNT = 150_000  # More would rarely fit in the size limit, so they are not read.


def write_report(storage: Storage, out: Location, scope_filter: ScopeFilter = ALL_SCOPES) -> None:
    """Write to `out` the report of the scope that `scope_filter` identifies.

    If `storage` has no result yet, the report explains how to compute one.
    """
    max_bytes = MAX_BYTES - len(page.render_page({"live": False}).encode())
    html = page.render_page(
        {"live": False}, _pack_contents(ScopeReader(storage, scope_filter), max_bytes)
    )
    with write_atomically(out) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")


def _pack_contents(reader: ScopeReader, max_bytes: int) -> str:
    """Return the compressed contents of the report, in at most `max_bytes`.

    Stage values and edge contexts are dropped first, and then entities.
    """
    responses = ReportResponses(reader)
    max_count = MAX_ENTITY_COUNT
    with_details = reader.entity_count <= max_count
    while True:
        contents = build_columns(
            reader, responses.list_entity_ids(), max_count, with_details=with_details
        )
        # The responses stay a JSON string, because their 64-bit ids need a slower parser.
        contents["responses"] = to_json(responses.to_dict(max_count), inf_nan_mode="null").decode()
        encoded = page.compress_for_embedding(to_json(contents, inf_nan_mode="null"))
        if len(encoded) <= max_bytes or not max_count:
            return encoded
        if not with_details:
            max_count = int(0.95 * min(max_count, reader.entity_count) * max_bytes / len(encoded))
        with_details = False
