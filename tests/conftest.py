import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from archaeology import ArchaeologyIndex
from archaeology.cli.main import main

gc.set_threshold(100_000)  # Each collection traverses thousands of modules and test items.

DATASETS = Path(__file__).parents[1] / "datasets"

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

LOCATION_PREFIXES = (
    *("ARCHAEOLOGY_", "XDG_", "APPDATA", "LOCALAPPDATA", "CLAUDE_", "CODEX_", "GEMINI_", "OPENCODE_"),
    *("HERMES_", "PI_", "OPENCLAW_", "AIDER_", "LLM_", "COPILOT_", "CLINE_", "HOST_MEMORY"),
)


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Replaces pytest's fixture, which lists all earlier directories to number each new one."""
    return Path(tempfile.mkdtemp(prefix="test", dir=tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty home directory, so that no test can see real logs or a real store."""
    home_directory = Path(tempfile.mkdtemp(prefix="home", dir=tmp_path_factory.getbasetemp()))
    for name in os.environ:
        if name.startswith(LOCATION_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.setenv("USERPROFILE", str(home_directory))
    return home_directory


@pytest.fixture(scope="session")
def demo_archive(tmp_path_factory):
    """The demo corpus, indexed once. Tests that change it take `demo` instead."""
    archive = ArchaeologyIndex(tmp_path_factory.mktemp("demo") / "store")
    archive.scan(DATASETS / "demo")
    return archive


@pytest.fixture
def demo(demo_archive, tmp_path):
    """A copy of the demo store."""
    return ArchaeologyIndex(shutil.copytree(demo_archive.store.path, tmp_path / "demo-store"))


@pytest.fixture
def logs(tmp_path):
    """A directory for session files."""
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def archive(tmp_path):
    """An empty store."""
    return ArchaeologyIndex(tmp_path / "store")


@pytest.fixture
def cli():
    """A function that runs the command in this process and checks its exit code."""

    def run_command(*arguments, exit_code=0, input=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run_command
