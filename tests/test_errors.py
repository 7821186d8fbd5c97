"""Error codes are documented, and every error in the source has a specific one."""

import ast
import re

from athena_analytics.errors import ErrorCode
from tests.conftest import ROOT


def find_errors_without_code(source):
    """Return the line numbers in `source` that instantiate AnalyticsError without `code=`."""
    line_numbers = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            if is_base_error(node.func) and all(keyword.arg != "code" for keyword in node.keywords):
                line_numbers.append(node.lineno)
        elif isinstance(node, ast.Raise) and is_base_error(node.exc):
            line_numbers.append(node.lineno)
    return sorted(line_numbers)


def is_base_error(node):
    match node:
        case ast.Name(id="AnalyticsError") | ast.Attribute(attr="AnalyticsError"):
            return True
    return False


def test_documentation_lists_exactly_the_error_codes():
    page = (ROOT / "docs/errors.md").read_text("utf-8")
    documented_codes = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert documented_codes == list(ErrorCode)


def test_source_passes_a_code_to_every_base_error():
    """The default code of AnalyticsError is `internal_error`, which is reserved for bugs."""
    locations = [
        f"{path.relative_to(ROOT)}:{line_number}"
        for path in sorted((ROOT / "athena_analytics").rglob("*.py"))
        for line_number in find_errors_without_code(path.read_text("utf-8"))
    ]
    assert locations == []


def test_source_check_reports_only_base_errors_without_code():
    lines = [
        "raise AnalyticsError('message')",
        "error = errors.AnalyticsError('message')",
        "raise AnalyticsError",
        "raise AnalyticsError('message', code=ErrorCode.BUSY)",
        "raise UsageError('message')",
    ]
    assert find_errors_without_code("\n".join(lines)) == [1, 2, 3]
