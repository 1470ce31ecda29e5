"""The manual's examples run: `python` blocks, and the `$` lines of `console` blocks."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from api_reference import REFERENCE_PATH, render_reference

from archaeology.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL_SYNTAX = re.compile(r"\$[({A-Za-z]| [|>] | && ")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, demo, cli, tmp_path, monkeypatch):
    checkout_directory = tmp_path / "checkout"
    checkout_directory.mkdir()
    (checkout_directory / "datasets").symlink_to(ROOT / "datasets")
    monkeypatch.chdir(checkout_directory)
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(demo.store.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
            if line.startswith("archaeology ") and not SHELL_SYNTAX.search(line):
                cli(*shlex.split(line, comments=True)[1:])
            else:
                subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)", EXAMPLE.sub("", page.read_text()))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_documented_and_has_help(command, cli):
    assert any(f"archaeology {command}" in page.read_text() for page in PAGES)
    assert "Usage" in cli(command, "--help").stdout


def test_the_api_reference_is_current():
    assert REFERENCE_PATH.read_text() == render_reference(), "Run `make docs`."
