"""The annotation that makes a setting a flag of `run`.

This module imports no third-party library, so `--help` can use it without loading pydantic.
"""

import sys
from dataclasses import KW_ONLY, dataclass

# Other commands also take `--graph` and `--state`, and declare them without loading the settings.
GRAPH_HELP = (
    "The input graph: an arangoexport or arangodump directory, an edge table, or a graph file such "
    "as GraphML. A path, or an s3://, hdfs:// or hugegraph:// URL. Default: the database at "
    "ARANGODB_URL."
)
STATE_HELP = "The SQLite state file, which stores the results. Default: athena-analytics.db."


@dataclass(frozen=True)
class Flag:
    """Marks a field of `JobSettings` as a flag: `levels: Annotated[int, Flag("N")] = Field(...)`.

    The flag's type, default value and help text are derived from the field.

    Attributes:
        metavar: The placeholder for the value in `--help`. A boolean flag has none.
        help_order: The sort key in `--help`. By default the flag follows all those that have one.
        name: The flag's name without `--`, if it is not derived from the field's name.
        help_text: The text in `--help`, if it differs from the field's description.
        is_repeatable: Whether each occurrence of the flag adds one value to a list.
    """

    metavar: str | None = None
    _: KW_ONLY
    help_order: int = sys.maxsize
    name: str | None = None
    help_text: str | None = None
    is_repeatable: bool = False

    def get_name(self, field_name: str) -> str:
        """Return the flag's name without `--`: by default, `field_name` with hyphens."""
        return self.name or field_name.replace("_", "-")
