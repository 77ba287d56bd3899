"""The documentation's examples run, and its links and options exist."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import typer.main

from processes import ROOT, run
from tileloom.client.cli import app
from tileloom.core.model.manifest import parse_manifest
from tileloom.server import ServerSettings, in_background

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tileloom ")]


def test_the_readme_and_the_client_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("demo")
    *others, (serve, models) = commands(PAGES[0])
    assert serve == "serve"
    for words in others:
        cli(*words)
    assert Path("report/report.html").exists()
    with in_background(ServerSettings(Path(models), "127.0.0.1:0")) as address:
        for code in blocks(PAGES[0], "python") + blocks(ROOT / "docs/clients.md", "python"):
            assert run(sys.executable, "-c", code.replace("localhost:50051", address))


@each_page
def test_every_command_has_the_options_shown(page):
    known = typer.main.get_command(app).commands
    for name, *words in commands(page):
        options = {option for parameter in known[name].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_example_manifest_is_valid():
    (text,) = blocks(ROOT / "docs/models.md", "toml")
    assert parse_manifest(text.encode(), "example").classes == 2
