"""The pages reword other layers' messages by their text, so a changed message must not go unnoticed."""

import ast
import re
from http import HTTPStatus
from pathlib import Path

from gemmtune.service.pages import wording

ROOT = Path(__file__).parents[2]


def test_every_rewording_still_has_its_message():
    files = {file for folder in ("gemmtune", "cache", "service") for file in (ROOT / folder).rglob("*.py")}
    texts = "\n".join(
        node.value
        for file in files
        if not file.samefile(wording.__file__)
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    texts += "\n".join(status.phrase for status in HTTPStatus)
    sentences = (pattern for pattern in wording.REWORDINGS if " " in pattern)  # the others are mere flags
    plain_parts = (re.split(r"[\\().*;]", pattern) for pattern in sentences)
    assert [part for parts in plain_parts for part in parts if part.strip() not in texts] == []
