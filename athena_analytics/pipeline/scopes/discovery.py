"""Discovery of a graph's partitioning, and its validation against the settings and the result."""

from collections.abc import Callable

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.hints import Hint
from athena_analytics.pipeline.scopes.spooled import SpooledScopes
from athena_analytics.scopes import DISABLED_ATTRIBUTE, Partitioning, Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.catalogue import Catalogue
from athena_analytics.sources.scoped_source import ScanRequest, ScopedSource
from athena_analytics.sources.source import Source


def open_scopes(source: Source, request: ScanRequest) -> ScopedSource | None:
    """Return `source` partitioned into scopes, or None if no vertex or edge has an owner.

    A source that cannot execute `request` itself is spooled to a temporary file.
    """
    scoped_source = source.scan_scopes(request)
    if scoped_source is None:
        candidate_names = source.selection.owner_candidate_names
        attributes = source.find_owner_attributes(candidate_names) if candidate_names else set()
        if not attributes:
            return None
        scoped_source = SpooledScopes(source, sorted(attributes), request)
    if scoped_source.partitioning.is_scoped:
        return scoped_source
    scoped_source.close()
    return None


def check_partitioning(
    selection: Selection,
    partitioning: Partitioning,
    catalogue: Catalogue,
    count_vertices: Callable[[], int],
) -> None:
    """Validate the graph's `partitioning` against `selection` and the stored `catalogue`.

    The graph may lose an owner attribute if `count_vertices()` does not exceed the number of stored
    vertices without that attribute, because then all of its owners were erased.

    Raises:
        UsageError: If no vertex or edge has an owner attribute that `selection` names.
        AnalyticsError: If stored scopes would be merged, and `selection` does not request that.
    """
    for index, role in enumerate(Scope._fields):
        setting = f"{role}_attribute"
        configured_name = selection.named_owner_attributes[index]
        stored_name = catalogue.root.partitioning.names[index]
        is_expected = configured_name != DISABLED_ATTRIBUTE and (configured_name or stored_name)
        if partitioning[index] or not is_expected:
            continue
        vertex_count = count_vertices()
        if not vertex_count:
            return
        if configured_name and configured_name != stored_name:
            message = f"No vertex or edge has the attribute {configured_name!r}"
            error = UsageError(message, Hint("check {}", setting), code=ErrorCode.MISSING_ATTRIBUTE)
            raise error.with_redacted_message(f"{message}.")
        if stored_name is None or stored_name in partitioning.names:
            continue

        unowned_entries = (entry for entry in catalogue.list_entries() if not entry.scope[index])
        unowned_count = sum(entry.figures.vertex_count for entry in unowned_entries)
        is_candidate = stored_name in selection.owner_candidates[index]
        if is_candidate and vertex_count <= unowned_count:
            continue
        if is_candidate:
            hint = Hint(f"check that the graph has {stored_name!r}, which {{}} names", setting)
        else:
            hint = Hint("pass {}", setting, stored_name)
        raise AnalyticsError(
            f"The stored result is partitioned by the {role} attribute {stored_name!r}, and this "
            "run would merge its scopes",
            hint,
            Hint("if that is intended, pass {}", setting, DISABLED_ATTRIBUTE),
            code=ErrorCode.PARTITIONING_CHANGED,
        )
