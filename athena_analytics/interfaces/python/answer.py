"""The return type of the look-up methods."""

from typing import Any

lazy import pandas as pd

from athena_analytics.queries import text
from athena_analytics.queries.responses import QueryResponse


class Answer[R: QueryResponse](dict[str, Any]):
    """A look-up's response, as the dicts and lists that the command prints with `--json`.

    Its `repr` is the text that the command prints without `--json`.

    Attributes:
        typed: The same response, as objects with typed fields.
    """

    def __init__(self, typed: R) -> None:
        super().__init__(typed.model_dump(mode="json"))
        self.typed = typed

    def __repr__(self) -> str:
        return text.format_for_terminal(self.typed)

    def short(self) -> str:
        """Format the response compactly, for a language model's prompt.

        Returns:
            The text that the command prints with `--short`.
        """
        return text.format_for_prompt(self.typed)

    def to_pandas(self) -> pd.DataFrame:
        """Convert the response to a pandas data frame.

        Returns:
            One row per element of `items`, or a single row if the response is not a list. A nested
            field is flattened into columns such as `topic.label`.

        Raises:
            ImportError: pandas is not installed.
        """
        fields = self.typed.model_dump()
        return pd.json_normalize(fields.get("items", [fields]))
