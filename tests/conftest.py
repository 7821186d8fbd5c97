"""Configuration that all tests share. Subprocesses inherit the environment variables."""

import os
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

lazy from tests.support import embedding_models

pytest_plugins = [
    "tests.support.embedding_models",
    "tests.support.job_harness",
    "tests.support.servers.minio",
    "tests.support.servers.hdfs",
]
pytest.register_assert_rewrite("tests.support.assertions")

ROOT = Path(__file__).parent.parent

_SETTING_PREFIXES = (
    "ARANGODB_",
    "ARANGO_ROOT_PASSWORD",
    "HUGEGRAPH_",
    "MEMORY_OS_",
    "ATHENA_ANALYTICS_",
)

# numba's cache key omits the bounds-check flag, so bounds-checked kernels need a separate cache.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".cache" / "numba-tests")
# The test graphs are small, so compilation takes longer than execution.
os.environ["NUMBA_OPT"] = "1"

# A developer's own settings must never connect a test to a real database.
for name in list(os.environ):
    if name.startswith(_SETTING_PREFIXES) and not name.startswith("ATHENA_ANALYTICS_TEST_"):
        del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    embedding_models.install_tiny_model(ROOT / ".cache" / "tiny-models")


def pytest_make_parametrize_id(val, argname):
    """Return `argname` as the id of a bytes `val`.

    Test ids must be equal on all xdist workers, and gzip data contains a timestamp.
    """
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _reset_log_configuration():
    """Reset structlog's process-wide configuration, so that no test depends on an earlier one."""
    yield
    structlog.reset_defaults()
