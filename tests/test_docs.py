"""The documentation's marked examples run as they are printed, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import lacking

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

MARKER = re.compile(r"^ *<!-- tested --> *$", re.MULTILINE)
TESTED_BLOCK = re.compile(r"^<!-- tested -->\n```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ +(.*?) *$", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)")


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def as_script(blocks, server_url):
    """One script for a page, so that what a block exports lasts for the later ones."""
    script = ""
    for language, code in blocks:
        # Only from here on, as a reader would: the commands before it are meant to use a database.
        if "GEMMTUNE_SERVER" in code:
            script += f"export GEMMTUNE_SERVER={server_url}\n"
        script += code if language == "sh" else f"python - <<'END'\n{code}END\n"
    return script


def anchors(page):
    """As GitHub names headings: lower case, no punctuation, and a number after each repeat."""
    found = set()
    for heading in HEADING.findall(ANY_BLOCK.sub("", read(page))):
        anchor = slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{slug}-{repeats}"
        found.add(anchor)
    return found


def is_broken(page, link):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    return bool(url.fragment) and target.suffix == ".md" and url.fragment not in anchors(target)


@pytest.mark.parametrize("page", [page for page in PAGES if MARKER.search(read(page))], ids=name_of)
def test_the_marked_examples_of_a_page_run_in_order(page, tuning_server, tmp_path):
    text = read(page)
    blocks = TESTED_BLOCK.findall(text)
    assert len(blocks) == len(MARKER.findall(text)), "a marker must stand right above an sh or python block"
    script = as_script(blocks, tuning_server.url)
    if re.search("import torch|examples/train.py", script) and not find_spec("torch"):
        lacking("torch", "PyTorch is not installed")
    folder = tmp_path / "page"
    shutil.copytree(ROOT / "examples", folder / "examples")

    done = subprocess.run(
        # -x shows which command failed.
        ["bash", "-euxo", "pipefail", "-c", script],
        cwd=folder,
        env={
            **os.environ,
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "GEMMTUNE_DEVICE": "cpu",
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )

    assert done.returncode == 0, done.stdout


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{name_of(page)}: {link}"
        for page in PAGES
        for link in LINK.findall(CODE_SPAN.sub("", ANY_BLOCK.sub("", read(page))))
        if is_broken(page, link)
    ]
    assert not broken, "\n".join(broken)
