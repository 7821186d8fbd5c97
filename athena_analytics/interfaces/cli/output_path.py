"""Validation of `--out`, so that an output never overwrites the state or an input file."""

import os
from pathlib import Path

from athena_analytics.errors import UsageError
from athena_analytics.pipeline import wiring
from athena_analytics.runtime.urls import Location, parse_location
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.sqlite.database import list_state_files


def reject_input_as_output(output: Location, settings: JobSettings) -> None:
    """Raise UsageError if `output` is the state file, one of its side files, or an input file."""
    state_path = wiring.get_state_path(settings)
    protected_paths: list[Location | None] = [*list_state_files(state_path)] if state_path else []
    protected_paths.append(settings.aliases)
    # The graph may be at its location in `settings`, at the one in the run record, or at both.
    graph_locations = {settings.graph}
    selections = [settings.selection]
    record = wiring.open_storage(settings).results.read_record()
    if record and record.graph:
        graph_locations.add(parse_location(record.graph))
        if record.selection:
            selections.append(record.selection)
    for selection in selections:
        protected_paths.append(selection.vertices)
        for graph_location in graph_locations:
            # A local output cannot overwrite a remote object, so it needs no remote request.
            if type(graph_location) is type(output):
                graph_settings = settings.model_copy(update={"graph": graph_location})
                protected_paths += wiring.open_source(graph_settings, selection).list_files()
    if any(_is_same_file(output, path) for path in protected_paths if path):
        raise UsageError(f"{output} is an input or state file of the job; choose another --out.")


def _is_same_file(first: Location, second: Location) -> bool:
    """Return whether `first` and `second` are one file, following hard and symbolic links."""
    if not (isinstance(first, Path) and isinstance(second, Path)):
        return first == second
    try:
        return first.samefile(second)
    except OSError:  # One of the files does not exist.
        return os.path.realpath(first) == os.path.realpath(second)
