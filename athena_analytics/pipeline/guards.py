"""Sanity checks of a whole run: the shrink guard, and warnings about the result's quality."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint, format_message
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.scopes import Scope
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.sources.scoped_source import ScopedSource
from athena_analytics.stores.run_record import RunRecord

# The min stored count of vertices or edges to which `_MAX_LOSS` applies. A smaller graph can
# legitimately lose half of them in a day.
MIN_GUARDED_COUNT = 1_000
# The min vertex count to which `MAX_COMMUNITY_FRACTION` applies. A smaller graph can be one
# community.
MIN_COLLAPSE_VERTEX_COUNT = 100
# A community with a larger fraction of the vertices causes a warning.
MAX_COMMUNITY_FRACTION = 0.6

_MAX_LOSS = Fraction(1, 2)
_MIN_WARNING_LOSS = Fraction(1, 5)
_MAX_SKIPPED_EDGE_FRACTION = 0.05
_MAX_QUOTED_TENANT_CHARACTERS = 60


class Baseline(NamedTuple):
    """The stored size with which the shrink guard compares, and whether the result had scopes."""

    vertex_count: int
    edge_count: int
    was_scoped: bool


def get_baseline(
    stored: StoredResult, scoped_source: ScopedSource | None, *, is_live: bool
) -> Baseline:
    """Return the total size of the `stored` scopes that match `stored.scope_filter`.

    If the source is a live database (`is_live`), a scope that is missing from `scoped_source` was
    erased, and is excluded. In files, a missing scope may indicate a broken export, and is
    included. A refresh from a live database has an empty baseline, since it is how the erasure of
    most of a user's data takes effect.
    """
    entries = stored.catalogue.list_entries(stored.scope_filter)
    was_scoped = stored.catalogue.root.partitioning.is_scoped
    if is_live and was_scoped:
        current_scopes = scoped_source.summaries if scoped_source else [Scope()]
        is_refresh = stored.scope_filter.is_restrictive
        entries = [entry for entry in entries if entry.scope in current_scopes and not is_refresh]
    return Baseline(*_sum_sizes(entries), was_scoped)


def check_scopes(
    baseline: Baseline, entries: Sequence[ScopeEntry], settings: JobSettings
) -> list[str]:
    """Apply `check_shrinkage` to `entries`, and add a warning if the scope filter matched none."""
    warnings = check_shrinkage(baseline, *_sum_sizes(entries), settings)
    if not entries and settings.scope_filter.is_restrictive:
        warnings.append("The graph has no scope with the given tenant and user.")
    return warnings


def check_shrinkage(
    baseline: Baseline, vertex_count: int, edge_count: int, settings: JobSettings
) -> list[str]:
    """Compare `vertex_count` and `edge_count` with `baseline`, to detect a broken export.

    Returns:
        A warning for each count that has dropped by at least 20%. In a dry run, the condition that
        would raise is a warning too.

    Raises:
        AnalyticsError: If a count has dropped to 0, or by over 50% from at least
            `MIN_GUARDED_COUNT`, and `settings.allow_shrink` is not set.
    """
    warnings = []
    for unit, stored_count, count in (
        ("vertices", baseline.vertex_count, vertex_count),
        ("edges", baseline.edge_count, edge_count),
    ):
        summary = (
            f"The graph has shrunk from {stored_count:,} to {count:,} {unit} "
            "since the stored result"
        )
        lost_count = stored_count - count
        is_guarded = count == 0 or stored_count >= MIN_GUARDED_COUNT
        if is_guarded and lost_count > _MAX_LOSS * stored_count and not settings.allow_shrink:
            if settings.dry_run:
                hint = Hint("a real run would be rejected without {}", "allow_shrink", True)
                return [format_message(summary, (hint,))]
            hint = Hint("if that is intended, pass {}", "allow_shrink", True)
            raise AnalyticsError(f"{summary}, which is kept", hint, code=ErrorCode.GRAPH_SHRANK)
        if stored_count and lost_count >= _MIN_WARNING_LOSS * stored_count:
            warnings.append(f"{summary}: {1 - count / stored_count:.0%} were removed.")
    return warnings


def generate_quality_warnings(
    record: RunRecord, previous_record: RunRecord | None
) -> Iterator[str]:
    """Yield a warning for each sign of a poor result in `record`, given `previous_record`."""
    vertex_count = record.vertex_count or 0
    stored_count = (previous_record and previous_record.vertex_count) or 0
    removed_count = record.removed or 0
    warning_threshold = _MIN_WARNING_LOSS * stored_count
    # `check_shrinkage` misses removed vertices if new ones have replaced them.
    is_net_loss_small = stored_count - vertex_count < warning_threshold
    if removed_count and removed_count >= warning_threshold and is_net_loss_small:
        yield (
            f"{removed_count:,} of the stored result's {stored_count:,} vertices were removed from "
            "the graph."
        )

    largest_fraction = record.largest_share or 0
    if vertex_count >= MIN_COLLAPSE_VERTEX_COUNT and largest_fraction > MAX_COMMUNITY_FRACTION:
        yield f"The largest community contains {largest_fraction:.0%} of the vertices."

    if record.converged is False:
        summary = "Communities did not converge within the round limit"
        yield format_message(summary, (Hint("increase {}", "max_rounds"),))

    skipped_count = record.skipped_edges or 0
    read_count = skipped_count + (record.edge_count or 0)
    if skipped_count > _MAX_SKIPPED_EDGE_FRACTION * read_count:
        yield (
            f"{skipped_count:,} of {read_count:,} edges were skipped, because an endpoint is not a "
            "vertex."
        )


def find_similar_tenants(tenants: Iterable[str]) -> str | None:
    """Return a warning if two `tenants` differ only in case, spacing or Unicode form, else None."""
    tenant_by_key: dict[str, str] = {}
    for tenant in sorted(set(tenants) - {""}):
        key = " ".join(normalize("NFKC", tenant).casefold().split())
        first_tenant = tenant_by_key.setdefault(key, tenant)
        if first_tenant != tenant:
            first_name = first_tenant[:_MAX_QUOTED_TENANT_CHARACTERS]
            second_name = tenant[:_MAX_QUOTED_TENANT_CHARACTERS]
            return (
                f"{first_name!r} and {second_name!r} are two tenants, and edges between them are "
                "excluded; if they are the same tenant, use one spelling."
            )
    return None


def _sum_sizes(entries: Sequence[ScopeEntry]) -> tuple[int, int]:
    """Return the total vertex count and edge count of `entries`."""
    vertex_count = sum(entry.figures.vertex_count for entry in entries)
    edge_count = sum(entry.figures.edge_count for entry in entries)
    return vertex_count, edge_count
