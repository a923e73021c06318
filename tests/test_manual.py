"""The manual's examples run, its links lead somewhere, and it leaves no public name out."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from command_line import run

import markovkit as mk

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples_of(page):
    return [block for block in BLOCK.findall(text_of(page)) if block[0] in ("python", "console")]


def links_of(page):
    """Each relative link, as the file that it leads to and its anchor."""
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", text_of(page)))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def public_names():
    names = {name: getattr(mk, name) for name in mk.__all__ if name != "chains"}
    return names | {f"chains.{name}": getattr(mk.chains, name) for name in mk.chains.__all__}


@pytest.mark.filterwarnings("ignore:(bike.csv does not hold|No chain was found)")  # as pages say
@pytest.mark.parametrize("page", list(filter(examples_of, [README, *DOCS])), ids=lambda p: p.name)
def test_the_examples_of_a_page_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for language, block in examples_of(page):
        if language == "python":
            exec(compile(block, page.name, "exec"), variables)
            continue
        for command in re.findall(r"^\$ (.*)", block, re.MULTILINE):
            program, _, arguments = command.partition(" ")
            assert program == "markovkit", "other programs belong in an sh block"
            run(arguments)
    plt.close("all")


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *DOCS], ids=lambda page: page.name)
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in DOCS} <= {target for target, _ in links_of(README)}


def test_the_api_page_lists_exactly_the_public_names():
    cells = re.findall(r"^\| (\[`.*?) \|", text_of(ROOT / "docs" / "api.md"), re.MULTILINE)
    listed = re.findall(r"`([\w.]+)`", " ".join(cells))
    assert sorted(listed) == sorted(public_names())


def test_the_examples_page_lists_every_example():
    text = text_of(ROOT / "docs" / "examples.md")
    functions = [
        name for name in mk.examples.__all__ if inspect.isfunction(getattr(mk.examples, name))
    ]
    assert not [name for name in functions if f"`{name}`" not in text]
