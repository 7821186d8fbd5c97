"""The dependencies of one run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from athena_analytics.hints import HintFormatter, format_as_flag
from athena_analytics.pipeline.backends.backend import Backend
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.source import Source
from athena_analytics.stores.result_store import Storage

type BackendFactory = Callable[[Sequence[str]], Iterable[Backend]]


@dataclass(frozen=True)
class Job:
    """The settings of a run, and the adapters that it uses.

    Attributes:
        settings: The settings of the run.
        source: The graph.
        aliases: A source whose edges are the pairs of ids that denote the same entity.
        storage: The run log and the result store.
        make_backends: Returns the backends with the given names.
        hint_formatter: Formats the names of settings in the record's error.
    """

    settings: JobSettings
    source: Source
    aliases: Source | None
    storage: Storage
    make_backends: BackendFactory
    hint_formatter: HintFormatter = format_as_flag

    @property
    def is_directed(self) -> bool:
        """Whether edges are treated as directed. A source may know only after it has been read."""
        return self.source.is_directed and not self.settings.undirected
