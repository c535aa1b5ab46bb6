import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gemmtune.integrations.count_file import CountFile, label_of, read_counts


def totals(path):
    calls = Counter()
    for line in read_counts(path):
        calls[line["name"]] += line["calls"]
    return calls


def test_threads_and_several_writers_lose_no_count(tmp_path):
    files = [CountFile(tmp_path / "counts") for _ in range(2)]
    names = ["a", 'b"\n', "c" * 5000]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: files[i % 2].add(label_of({"name": names[i % 3]}), 2), range(3000)))
    assert totals(tmp_path / "counts") == dict.fromkeys(names, 2000)


def test_a_line_that_a_full_disk_cut_short_spoils_no_other(tmp_path, monkeypatch):
    file, write = CountFile(tmp_path / "counts"), os.write
    file.add(label_of({"name": "before"}))
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, line: write(descriptor, line[:9]))
        with pytest.raises(OSError, match="No space"):
            file.add(label_of({"name": "cut"}))
    file.add(label_of({"name": "cut"}))
    assert totals(tmp_path / "counts") == {"before": 1, "cut": 1}


def test_a_file_that_took_over_a_descriptor_is_left_alone(tmp_path):
    file, label = CountFile(tmp_path / "counts"), label_of({"name": "a"})
    file.add(label)
    ours = [each.fd for each in psutil.Process().open_files() if each.path == str(tmp_path / "counts")]
    with (tmp_path / "theirs").open("wb") as theirs:
        for descriptor in ours:
            os.dup2(theirs.fileno(), descriptor)
        file.add(label), file.close()
    for descriptor in ours:
        os.close(descriptor)
    assert (totals(tmp_path / "counts"), (tmp_path / "theirs").read_bytes()) == ({"a": 2}, b"")
