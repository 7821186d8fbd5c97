"""Settings of a run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PrivateAttr

from athena_analytics.runtime import resource_limits
from athena_analytics.runtime.urls import LocationSetting, is_url
from athena_analytics.scopes import ALL_SCOPES, ScopeFilter
from athena_analytics.settings.base import Names, Settings
from athena_analytics.settings.embeddings import DEFAULT_MODEL, NO_MODEL
from athena_analytics.settings.flags import GRAPH_HELP, STATE_HELP, Flag
from athena_analytics.settings.selection import Selection, SelectionSettings

_BACKEND_NAMES = ("local", "precomputed", "pregel", "spark")


def _validate_backends(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names` without duplicates. Raise ValueError if it is empty or has an unknown name."""
    for name in names or ("",):
        if name not in _BACKEND_NAMES:
            raise ValueError(f"unknown backend {name!r}; choose from {', '.join(_BACKEND_NAMES)}")
    return tuple(dict.fromkeys(names))


def _validate_state_path(path: Path) -> Path:
    """Return `path`. Raise ValueError if SQLite cannot persist data there."""
    if is_url(path):
        raise ValueError("the state file must be on a local disk, because SQLite cannot open a URL")
    # The store reports an inaccessible path when it opens the file.
    with suppress(OSError):
        if str(path) == ":memory:" or path.is_char_device() or path.is_fifo():
            raise ValueError(f"{path} is not a regular file")
    return path


def _normalize_model_name(name: Any) -> Any:
    """Return `name` as an absolute path if it is a directory, and `NO_MODEL` for any spelling."""
    if not isinstance(name, str | PathLike):
        return name
    if str(name).lower() == NO_MODEL:
        return NO_MODEL
    # Queries read the model that the result names, from any working directory.
    return os.path.abspath(name) if os.path.isdir(name) else str(name)  # noqa: PTH100, PTH112


def _normalize_kubernetes_quantity(size: Any) -> Any:
    """Convert a `size` such as `2Gi` to `2GiB`, which pydantic can parse."""
    return f"{size}B" if isinstance(size, str) and size.endswith("i") else size


class JobSettings(Settings, SelectionSettings):
    """All settings of one run, except those of the connections to databases and to Spark."""

    graph: Annotated[LocationSetting | None, Flag()] = Field(None, description=GRAPH_HELP)
    state: Annotated[Annotated[Path, AfterValidator(_validate_state_path)] | None, Flag()] = Field(
        None, description=STATE_HELP
    )
    backend: Annotated[Names, AfterValidator(_validate_backends), Flag("A,B", help_order=10)] = (
        Field(
            ("local", "precomputed"),
            description=f"Backends in order of preference, from {', '.join(_BACKEND_NAMES)}. The "
            "first available one runs.",
        )
    )
    stages: Annotated[Names, Flag("NAME", help_order=20, name="stage", is_repeatable=True)] = Field(
        (), description="Optional stages to run; the `algorithms` command lists them."
    )
    params: Annotated[
        dict[str, dict[str, Any]],
        Flag(
            "STAGE.KEY=VALUE",
            help_order=30,
            name="param",
            help_text="A stage parameter.",
            is_repeatable=True,
        ),
    ] = Field({}, description='Stage parameters as JSON: `{"pagerank": {"damping": 0.9}}`.')
    fresh: Annotated[bool, Flag(help_order=40)] = Field(
        False, description="Do not start from the previous run's communities. Ids are preserved."
    )
    dry_run: Annotated[bool, Flag(help_order=50)] = Field(
        False, description="Report what would change, without storing a result."
    )
    full_read: Annotated[bool, Flag(help_order=60)] = Field(
        False, description="Read and analyse the whole graph, even if it is unchanged."
    )
    allow_shrink: Annotated[bool, Flag(help_order=70)] = Field(
        False, description="Accept a graph that is less than half the size of the stored result."
    )
    undirected: Annotated[bool, Flag(help_order=90)] = Field(
        False, description="Treat edges as undirected in stages."
    )
    aliases: Annotated[LocationSetting | None, Flag("FILE", help_order=130)] = Field(
        None, description="A table of pairs of ids that refer to the same entity."
    )
    levels: Annotated[int, Flag("N", help_order=100)] = Field(
        3, ge=1, le=8, description="Maximum depth of the topic tree."
    )
    resolution: Annotated[float, Flag("X", help_order=110)] = Field(
        1.0, gt=0, description="Modularity resolution. Higher values produce smaller communities."
    )
    embedding_model: Annotated[
        str, BeforeValidator(_normalize_model_name), Flag("NAME", help_order=120)
    ] = Field(
        DEFAULT_MODEL,
        min_length=1,
        description="The model2vec model that compares names: a name on the Hugging Face hub, a "
        f"directory, or `{NO_MODEL}`.",
    )
    max_rounds: int = Field(
        50, ge=1, le=10**9, description="Maximum number of rounds, like Pregel's `maxGSS`."
    )
    threads: Annotated[int, Flag("N", help_order=80)] = Field(
        default_factory=resource_limits.get_cpu_count,
        ge=1,
        le=1024,
        description="Number of threads. Default: the container's CPU quota.",
    )
    memory_limit: Annotated[ByteSize, BeforeValidator(_normalize_kubernetes_quantity)] = Field(
        default_factory=lambda: ByteSize(resource_limits.get_memory_limit()),
        gt=0,
        description="Memory limit of a run, such as `2GiB`. Default: the container's limit.",
    )
    deadline: float = Field(
        4 * 3600, gt=0, description="Timeout of a run, in seconds. A run that exceeds it fails."
    )
    keep_runs: int = Field(
        90, ge=1, le=10**9, description="Number of runs, with their changes, kept in the history."
    )

    # Not a field, so that no environment variable can restrict every run to one owner.
    _scope_filter: ScopeFilter = PrivateAttr(ALL_SCOPES)

    @property
    def scope_filter(self) -> ScopeFilter:
        """The scopes that the run processes. Only `restrict_to_scopes` sets this."""
        return self._scope_filter

    @property
    def operation(self) -> Literal["run", "refresh"]:
        """`refresh` if the run is restricted to a tenant or a user, else `run`."""
        return "refresh" if self.scope_filter.is_restrictive else "run"

    @property
    def selection(self) -> Selection:
        """The settings for reading the graph. Without `as_of`, each access reads the clock."""
        values = {name: getattr(self, name) for name in SelectionSettings.model_fields}
        return Selection(**values, clock=self.as_of or datetime.now(UTC))

    def restrict_to_scopes(self, tenant: str | None, user: str | None) -> Self:
        """Return a copy that is restricted to the scopes that match `tenant` and `user`."""
        settings = self.model_copy()
        settings._scope_filter = ScopeFilter(tenant, user)
        return settings

    def override_stages(
        self, stages: Sequence[str] | None, params: dict[str, dict[str, Any]]
    ) -> Self:
        """Return a copy with the `stages` and `params` of one request applied.

        Configured parameters of a stage that does not run are dropped, so the environment can hold
        defaults for any stage. The stage's name remains a key, so a misspelled one is rejected.

        Args:
            stages: The stages that replace the configured ones, or None to keep those.
            params: Parameters by stage name, which override the configured ones key by key.
        """
        selected_stages = self.stages if stages is None else tuple(stages)
        merged_params = {
            name: self.params.get(name, {}) | params.get(name, {}) for name in selected_stages
        }
        cleared_params: dict[str, dict[str, Any]] = {name: {} for name in self.params}
        return self.model_copy(
            update={"stages": selected_stages, "params": cleared_params | params | merged_params}
        )


# The settings that are flags of `run`, by field name. The others are only variables and keywords.
FLAGS = {
    field_name: annotation
    for field_name, field in JobSettings.model_fields.items()
    for annotation in field.metadata
    if isinstance(annotation, Flag)
}
