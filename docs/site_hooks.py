"""MkDocs hooks that build the site from the pages as they lie in the repository.

The pages are written to be read as plain files, so they link to the README and to source files, which lie
outside docs/. The site therefore mirrors the repository's root, and the README is its front page.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"\[(?P<text>[^\[\]]+)\]\((?P<path>[\w./-]+)(#[\w-]+)?\)")


def site_sources() -> list[Path]:
    pages_and_charts = [path for path in (ROOT / "docs").rglob("*") if path.suffix in (".md", ".svg")]
    return sorted([*ROOT.glob("*.md"), *pages_and_charts])


def on_config(config: MkDocsConfig) -> None:
    """Take the navigation from the README's table of pages, so that a page that is missing there fails."""
    table = (ROOT / "README.md").read_text("utf-8").partition("\n## Manual\n")[2]
    pages = [{link["text"]: link["path"]} for link in LINK.finditer(table) if link["path"].endswith(".md")]
    config.nav = [{"Home": "README.md"}, {"Manual": pages}]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    ours = [
        File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in site_sources()
    ]
    return Files(theme + ours)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Turn each link to a source file or folder into its path. One that leads nowhere is left to fail."""
    folder = Path(page.file.abs_src_path).parent
    on_the_site = site_sources()

    def replacement(link: re.Match[str]) -> str:
        target = (folder / link["path"]).resolve()
        if target in on_the_site or not target.exists():
            return link[0]
        return f"{link['text']} (`{target.relative_to(ROOT).as_posix()}`)"

    return LINK.sub(replacement, markdown)
