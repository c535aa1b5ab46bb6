"""What a user with no checkout gets: a source archive, and the wheel that is built from it."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gemmtune import __version__

ROOT = Path(__file__).resolve().parents[1]
LINKED = ("cache", "service", "tuner")
FOR_USERS = ("docker", "docs", "examples")


def files_in(folder, root):
    found = (path for path in (root / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(root)) for path in found}


def build(kind, source, output):
    hook = f"import sys, setuptools.build_meta as backend; backend.build_{kind}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", hook, output], cwd=source, check=True)
    (built,) = output.iterdir()
    return built


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since a build writes beside its source."""
    copy = tmp_path_factory.mktemp("checkout")
    for folder in ("gemmtune", *LINKED, *FOR_USERS):
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=lambda *_: ["__pycache__"])
    for name in ("MANIFEST.in", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    (copy / "docker/.env").write_text("POSTGRES_PASSWORD=secret\n")
    return copy


@pytest.fixture(scope="module")
def unpacked(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    archive = build("sdist", checkout, tmp_path_factory.mktemp("sdist"))
    subprocess.run(["tar", "xf", archive, "-C", folder], check=True)
    return folder / f"gemmtune-{__version__}"


@pytest.mark.parametrize("folder", FOR_USERS)
def test_the_source_archive_has_the_manual_and_its_files_but_no_secret(checkout, unpacked, folder):
    assert files_in(folder, unpacked) == files_in(folder, checkout) - {"docker/.env"}


def test_the_wheel_has_every_file_of_the_package_and_of_its_linked_folders(checkout, unpacked, tmp_path):
    expected = files_in("gemmtune", checkout)
    expected |= {f"gemmtune/{name}" for folder in LINKED for name in files_in(folder, checkout)}
    with zipfile.ZipFile(build("wheel", unpacked, tmp_path)) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("gemmtune/")} == expected


def test_the_images_and_the_manual_name_this_version():
    text = "".join(
        (ROOT / name).read_text() for folder in ("docker", "docs") for name in files_in(folder, ROOT)
    )
    named = re.findall(r"gemmtune(?:/service:|/rocm:|/cuda:|-)(\d+\.\d+\.\d+)", text)
    assert set(named) == {__version__}
