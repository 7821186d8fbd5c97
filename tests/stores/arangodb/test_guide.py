"""Tests that docs/arangodb.md agrees with the code."""

from pathlib import Path

from athena_analytics.settings.arango import ArangoSettings

GUIDE_PATH = Path(__file__).parents[3] / "docs" / "arangodb.md"


def test_guide_lists_every_environment_variable():
    guide = GUIDE_PATH.read_text()
    for name, field in ArangoSettings.model_fields.items():
        if name == "token":  # It has no environment variable.
            continue
        variable = field.validation_alias or f"ARANGODB_{name.upper()}"
        assert f"| `{variable}` |" in guide
