"""The commands in the `console` blocks of the README and the docs print the documented output.

They run on the demo's state file. In a block's output, `...` matches any text.
"""

import doctest
import re
import shlex
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import run_cli

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = ("README.md", "docs/agents.md", "docs/queries.md")


def parse_examples(page):
    """Yield the arguments and the expected output of each console example in the file `page`."""
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```", (REPOSITORY_ROOT / page).read_text())
    for block in blocks:
        for example in re.split(r"(?m)^\$ ", block)[1:]:
            command_line, _, expected = example.partition("\n")
            arguments = shlex.split(command_line, comments=True)
            yield pytest.param(arguments, expected, id=f"{page}: {command_line}")


@pytest.fixture
def demo_output(tmp_path, monkeypatch, real_model):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = run_cli("demo")
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("arguments", "expected"), [example for page in PAGES for example in parse_examples(page)]
)
def test_documented_command_prints_documented_output(
    demo_output, arguments, expected, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    assert arguments[0] == "athena-analytics"
    state_path = re.search(r"--state (\S+)", demo_output)[1]
    process = run_cli(*arguments[1:], "--state", state_path)  # The last `--state` applies.
    actual = process.stdout + process.stderr
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected.strip(), actual.strip(), flags), actual
