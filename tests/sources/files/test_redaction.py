"""Tests that `SourceReport.redact_graph_content` removes the graph's content from a report."""

import pytest

from athena_analytics.sources.source import SourceReport
from tests.support.file_loading import assert_contains_all, read_report, write_file


@pytest.mark.parametrize(
    ("edge_text", "vertex_text", "expected_parts"),
    [
        ("secret,b\nb,c\n", None, ["line 1 ", "no header", "--columns"]),
        ("secret,title\nsource,target\na,b\n", None, ["line 1 ", "title"]),
        ("secret\na,b\nb,c\n", None, ["line 1 ", "title"]),
        ("head,tail,secret\na,b,c\n", None, ["line 1 ", "as the header"]),
        ('source,target\n"secret\nx",b\n', None, ["line 2 ", "spans lines"]),
        ("source,target\na,secret\n", "id\na\n", [" 1 ", "endpoints", "--columns id=NAME"]),
    ],
)
def test_redacted_warning_omits_quoted_content(tmp_path, edge_text, vertex_text, expected_parts):
    vertex_path = vertex_text and write_file(tmp_path, vertex_text, "vertices.csv")
    original = read_report(write_file(tmp_path, edge_text), vertices=vertex_path)
    redacted = original.redact_graph_content()
    assert "secret" in " ".join(original.warnings)
    assert "secret" not in repr(redacted)
    assert_contains_all(" ".join(redacted.warnings), expected_parts)
    assert len(redacted.warnings) == len(original.warnings)


def test_redacted_fields_omit_only_first_edge(tmp_path):
    original = read_report(write_file(tmp_path, "source,target,count\nsecret,b,3\n"))
    redacted = original.redact_graph_content()
    first_edge = original.fields["input"].pop("first_edge")
    assert first_edge["source"] == "secret"
    assert original.warnings
    assert redacted == original


def test_redaction_of_report_without_input_field_changes_nothing():
    assert SourceReport(["text"]).redact_graph_content() == SourceReport(["text"])
