"""The Makefile creates `.venv` with the Python version that `.python-version` names."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def create_environment(checkout, python):
    command = ["make", ".venv/.has-python", f"PYTHON={python}"]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


def write_old_interpreter(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\necho Python 3.11.2\n")
    path.chmod(0o755)
    return path


def test_environment_of_another_version_is_rebuilt_once(checkout):
    python = write_old_interpreter(checkout / ".venv/bin/python")
    (checkout / ".venv/.has-python").touch()
    installed_marker = checkout / ".venv/.has-base"
    installed_marker.touch()
    assert create_environment(checkout, sys.executable).returncode == 0
    assert f"Python {REQUIRED_VERSION}." in subprocess.check_output([python, "-V"], text=True)
    assert not installed_marker.exists()
    installed_marker.touch()
    assert create_environment(checkout, sys.executable).returncode == 0
    assert installed_marker.exists()


@pytest.mark.parametrize("name", ["missing", "old"])
def test_unsuitable_interpreter_is_reported_with_the_required_version(checkout, name):
    write_old_interpreter(checkout / "old")
    completed = create_environment(checkout, checkout / name)
    assert completed.returncode != 0
    assert f"Python {REQUIRED_VERSION} is required" in completed.stderr


def test_package_and_image_require_the_same_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={REQUIRED_VERSION}"
    assert f"FROM python:{REQUIRED_VERSION}-" in (ROOT / "Dockerfile").read_text()


def test_every_script_of_the_image_build_exists():
    scripts = re.findall(r"python /src/(\S+)", (ROOT / "Dockerfile").read_text())
    assert scripts
    assert [script for script in scripts if not (ROOT / script).is_file()] == []
