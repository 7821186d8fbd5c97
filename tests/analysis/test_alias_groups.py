"""Memory use is linear, not quadratic, in the size of an alias group."""

import subprocess
from itertools import pairwise

from tests.support.cli import CLI_COMMAND

ALIAS_COUNT = 30_000
# An array with one element for each pair of aliases would take 7 GB.
MEMORY_LIMIT_KB = 2_000_000


def test_report_on_large_alias_group_stays_under_memory_limit(job, tmp_path):
    ids = [f"Identities/alias{index}" for index in range(ALIAS_COUNT)]
    alias_path = tmp_path / "aliases.csv"
    alias_path.write_text("source,target\n" + "".join(f"{u},{v}\n" for u, v in pairwise(ids)))
    edges = [(id_, f"Concepts/c{index % 1000}") for index, id_ in enumerate(ids)]
    job.run(edges, aliases=alias_path)
    assert len({row["alias_of"] for id_, row in job.read_entities().items() if "alias" in id_}) == 1

    report_path = tmp_path / "report.html"
    limited_command = ["sh", "-c", f'ulimit -d {MEMORY_LIMIT_KB}; exec "$@"', "sh", *CLI_COMMAND]
    process = subprocess.run(
        [*limited_command, "report", "--state", job.state, "--out", report_path],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert report_path.exists()
