"""Links between the Markdown files, and the pages that code and messages name, lead somewhere."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
FOLDERS = ("docs", "src", "scripts", "deploy", "bench", "tests", ".ci")
_TEXT = {"", ".md", ".py", ".toml", ".conf", ".service", ".js", ".html"}
_FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)


def text_files():
    found = [*CHECKOUT.iterdir(), *(path for folder in FOLDERS for path in (CHECKOUT / folder).rglob("*"))]
    return [path for path in found if path.suffix in _TEXT and path.is_file() and "node_modules" not in path.parts]


def without_code_blocks(path):
    return _FENCED.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", without_code_blocks(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(link, source):
    name, _, anchor = link.partition("#")
    target = source.parent / name if name else source
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(path):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", without_code_blocks(path)))
    return [link for link in links if "://" not in link and not exists(link, path)]


def test_a_missing_page_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `one` way\n[ok](#the-one-way) [`x`](b.md) [y](a.md#two) `[code](c.md)`\n```sh\n# Two\n```\n"
    )
    assert broken_links(page) == ["b.md", "a.md#two"]


def test_every_relative_link_and_anchor_exists():
    pages = [path for path in text_files() if path.suffix == ".md"]
    assert CHECKOUT / "docs" / "api.md" in pages
    assert [f"{path.relative_to(CHECKOUT)}: {link}" for path in pages for link in broken_links(path)] == []


def test_every_page_that_a_file_names_exists():
    mentions = [
        (str(path.relative_to(CHECKOUT)), mention)
        for path in text_files()
        for mention in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text("utf-8", "replace"))
    ]
    assert mentions
    assert [(name, mention) for name, mention in mentions if not exists(mention, CHECKOUT / "README.md")] == []
