"""The kernel cache works in a read-only installation, and is invalidated by a source change."""

import os
import subprocess
import sys

import pytest

PROGRAM_SOURCE = """
from athena_analytics.runtime.compilation import kernel
from dependency import OFFSET, scale_value

@kernel
def compute_answer(x):
    return scale_value(x) + OFFSET

print(compute_answer(20), "reused" if compute_answer.stats.cache_hits else "compiled")
"""
DEPENDENCY_TEMPLATE = """
from athena_analytics.runtime.compilation import kernel

OFFSET = 2

@kernel
def scale_value(x):
    return {factor} * x
"""
# Without its capabilities, root is subject to file permissions.
DROP_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@pytest.fixture
def installation(tmp_path):
    """A directory with a program whose kernel calls a kernel in another file."""
    (tmp_path / "program.py").write_text(PROGRAM_SOURCE)
    (tmp_path / "dependency.py").write_text(DEPENDENCY_TEMPLATE.format(factor=2))
    yield tmp_path
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def run_program(directory, *, is_read_only=False, **env):
    """Return the output of the program in `directory`, which is also its only cache location."""
    arguments = [sys.executable, "-B", directory / "program.py"]
    if is_read_only:
        subprocess.run(["chmod", "-R", "a-w", directory], check=True)
        if os.getuid() == 0:
            arguments = DROP_CAPABILITIES + arguments
    cache_env = {"NUMBA_CACHE_DIR": "", "HOME": str(directory), "XDG_CACHE_HOME": str(directory)}
    return subprocess.check_output(arguments, env=os.environ | cache_env | env, text=True).strip()


@pytest.mark.slow
def test_read_only_installation_reuses_precompiled_kernels(installation, tmp_path_factory):
    assert run_program(installation) == "42 compiled"
    assert run_program(installation, is_read_only=True) == "42 reused"
    empty_cache = str(tmp_path_factory.mktemp("kernels"))
    assert run_program(installation, is_read_only=True, NUMBA_CACHE_DIR=empty_cache) == "42 reused"


@pytest.mark.slow
def test_read_only_installation_without_writable_cache_compiles_in_memory(installation):
    assert run_program(installation, is_read_only=True) == "42 compiled"
    assert not list(installation.rglob("*.nbi"))


def test_change_to_kernel_in_another_file_invalidates_cache(installation):
    assert run_program(installation) == "42 compiled"
    (installation / "dependency.py").write_text(DEPENDENCY_TEMPLATE.format(factor=3))
    assert run_program(installation) == "62 compiled"
