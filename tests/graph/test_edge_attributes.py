"""Tests of the table of edge attributes, and of what is derived from it."""

import subprocess
import sys

import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES
from athena_analytics.settings.selection import EDGE_ROLES
from athena_analytics.sources.edges import EDGES, EXPIRY_ATTRIBUTES


def test_edges_schema_has_stable_column_order_and_types():
    expected = [
        ("_from", TEXT),
        ("_to", TEXT),
        ("weight", pa.float64()),
        ("relation", TEXT),
        ("time", pa.float64()),
        ("context", TEXT),
        ("confidence", pa.float64()),
        ("created", pa.float64()),
        ("sources", TEXT),
    ]
    assert pa.schema(expected) == EDGES


def test_attribute_column_index_equals_its_index_in_edges_schema():
    for role, attribute in EDGE_ATTRIBUTES.items():
        expected = None if attribute.is_expiry else EDGES.names.index(role)
        assert attribute.column_index == expected


def test_columns_setting_accepts_every_role_of_attribute_table():
    assert set(EDGE_ROLES) == {"source", "target", *EDGE_ATTRIBUTES} - set(EXPIRY_ATTRIBUTES)


def test_edges_module_import_does_not_import_numba():
    script = "import sys, athena_analytics.sources.edges; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
