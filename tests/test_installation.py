"""The installed package: in a clean venv, outside the checkout, without the development tools."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
# Taken before the home directory is replaced, so that the installer keeps its settings and its cache.
INSTALLER_ENVIRONMENT = dict(os.environ)


def run_uv(*arguments):
    subprocess.run([*UV, *map(str, arguments)], check=True, env=INSTALLER_ENVIRONMENT)


def build_wheel(directory):
    run_uv("build", ROOT, "--out-dir", directory)
    return next(directory.glob("*.whl"))


def create_git_repository(directory):
    """Commit a copy of the working tree in `directory`, and return its URL for pip."""
    shutil.copytree(
        ROOT, directory, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__")
    )
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "test"]):
        subprocess.run([*git, *arguments], check=True)
    return f"git+{directory.as_uri()}"


@pytest.fixture(params=[build_wheel, create_git_repository])
def executable(request, tmp_path, monkeypatch):
    run_uv("venv", tmp_path / "venv", "--python", sys.executable)
    run_uv("pip", "install", "--python", tmp_path / "venv", request.param(tmp_path / "source"))
    monkeypatch.chdir(tmp_path)
    return str(tmp_path / "venv/bin/archaeology")


async def search_over_mcp(executable):
    server = StdioServerParameters(command=executable, args=["mcp", "--store", "store"], env=dict(os.environ))
    async with Client(server) as client:
        return await client.call_tool("memory_search", {"query": "kafka rebalance"})


def test_installed_package_runs_the_demo_notebooks_site_and_mcp_server(executable):
    def run_command(*arguments, **options):
        return subprocess.check_output([executable, *arguments], text=True, **options)

    hit = json.loads(run_command("demo", "--json"))["hits"][0]
    assert "venv" in Path(hit["path"]).parts
    assert "archaeology://" in hit["extraction"]

    run_command("notebooks", "copied")
    assert sorted(os.listdir("copied")) == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))  # noqa: PTH208

    demo_directory = next(parent for parent in Path(hit["path"]).parents if parent.name == "demo")
    file_count = json.loads(run_command("index", demo_directory, "--out", "store", "--json"))["files"]
    assert file_count == sum(path.is_file() for path in (ROOT / "datasets/demo").rglob("*"))
    assert "# " in run_command("write", "postmortem", "-q", "kafka rebalance", "--store", "store")

    with subprocess.Popen(
        [executable, "serve", "--port", "0", "--store", "store"], stdout=subprocess.PIPE
    ) as site:
        try:
            base_url = re.search(r"http://[\d.:]+", site.stdout.readline().decode())[0]
            page = httpx.get(f"{base_url}/-/dig?q=kafka+rebalance", timeout=60, trust_env=False)
            assert "<mark>" in page.text
        finally:
            site.terminate()

    assert anyio.run(search_over_mcp, executable).structured_content["hits"]

    completion_variables = {
        "_ARCHAEOLOGY_COMPLETE": "bash_complete",
        "COMP_WORDS": "archaeology qu",
        "COMP_CWORD": "1",
    }
    assert run_command(env=os.environ | completion_variables).split() == ["plain,query"]
