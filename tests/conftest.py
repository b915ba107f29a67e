import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import rayscope
from support import ROOT, Recording

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith(("PYSPY_", "RAYSCOPE_SESSION", "RAY_ADDRESS")):
        del os.environ[name]


@pytest.fixture
def work():
    """A directory in /tmp, which the nodes of a test cluster cannot see."""
    path = Path(tempfile.mkdtemp(prefix="test-", dir="/tmp"))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def recorded(work, monkeypatch):
    """Calls a function inside a recording, and returns that."""
    monkeypatch.setenv("PYSPY_ENABLED", "0")

    def call(function):
        with rayscope.record(work / "out"):
            function()
        return Recording(work / "out")

    return call


@pytest.fixture(scope="session")
def find_python():
    def find(version):
        command = [ROOT / "scripts/find-python", version]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    return find
