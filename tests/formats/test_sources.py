import bz2
import gzip
import io
import lzma
import tracemalloc

import pytest
from xopen import zstd

from gemmtune.formats.readers import TooLarge, Unreadable, lines, parse_tokens, read_workload, text
from tests.formats.samples import LAYER, LOGGED, TUNED, counts, read, traced

TABLE = "m,n,k,trans\n96,8,64,TN\n"


class Trickle:
    """A pipe that gives one byte at a time, and cannot seek."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 1))


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(TABLE[:9].encode()) + gzip.compress(TABLE[9:].encode()),
        bz2.compress(TABLE.encode()),
        lzma.compress(TABLE.encode()),
        gzip.compress(TABLE.encode("utf-16")),
        gzip.compress(TABLE.encode("utf-16")[:1]) + gzip.compress(TABLE.encode("utf-16")[1:]),
        zstd.compress(TABLE.encode()),
        TABLE.encode("utf-32-be"),
        bytes(10_001) + TABLE.encode(),
        *(TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16-le", "utf-16-be", "utf-32")),
        *(TABLE.replace("\n", end).encode() for end in ("\r\n", "\r", "\n\n,,,\n")),
        f"# caf\xe9\nsep=,\n{TABLE}".strip().encode("cp1252"),
        b'```json\n[{"m": 96, "n": 8, "k": 64, "trans": "TN"}]\n```\n',
    ],
    ids=range(17),
)
def test_a_file_reads_the_same_however_it_was_saved_or_arrives(data):
    workload = read_workload(Trickle(data))
    assert (counts(workload), workload.skipped) == ({LAYER: 1}, ())


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"", "holds no GEMM"),
        (gzip.compress(TABLE.encode())[:-9], "damaged or cut short"),
        (bz2.compress(TABLE.encode())[:20] + bytes(40), "damaged or cut short"),
        (lzma.compress(TABLE.encode())[:30] + bytes(40), "damaged or cut short"),
        (zstd.compress(TABLE.encode())[:4] + b"\xff" * 40, "damaged or cut short"),
        (b"PK\3\4....", "save it as CSV"),
        (bytes(range(256)), "not understood"),
        (b"[" * 100 + b'{"a":' * 100_000, "not understood|nested too deeply"),
    ],
    ids=range(8),
)
def test_an_unusable_file_gets_a_sentence(data, why):
    with pytest.raises(Unreadable, match=why):
        read(data)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_unpacking_starts_no_program_and_leaves_the_stream_open(monkeypatch, pack):
    monkeypatch.delattr("subprocess.Popen")
    stream = io.BytesIO(pack(TABLE.encode()))
    assert counts(read_workload(stream)) == {LAYER: 1}
    assert not stream.closed


def test_a_files_name_does_not_decide_how_it_is_unpacked(tmp_path):
    (tmp_path / "unpacked_by_the_browser.gz").write_text(TABLE)
    assert counts(read_workload(tmp_path / "unpacked_by_the_browser.gz")) == {LAYER: 1}


def test_the_size_limit_counts_unpacked_bytes():
    packed = gzip.compress(b"1x1x1\n" * 10_000)
    assert len(packed) < 1024
    with pytest.raises(TooLarge, match="limit of 1 KiB"):
        read_workload(io.BytesIO(packed), max_bytes=1024)


def test_too_many_problems_are_refused():
    with pytest.raises(TooLarge, match="more than 2 different problems"):
        read_workload(io.BytesIO(b"1x1x1\n1x1x2\n1x1x3\n"), max_problems=2)


def test_formats_mix_with_each_other_and_with_a_programs_output():
    workload = read("loading", f"\x1b[36m(Worker pid=7)\x1b[0m {LOGGED}", "step 1", TUNED, "step 2", "a", "b")
    assert counts(workload) == {LAYER: 2}
    assert workload.report() == [
        "5 lines not understood:",
        "  input:1: in no format that gemmtune reads: loading",
        "  input:3: in no format that gemmtune reads: step 1",
        "  input:5 (and 2 more): in no format that gemmtune reads: step 2",
    ]


def test_a_log_may_begin_with_json_of_its_own():
    workload = read("{", '  "seed": 1', "}", '{"event": "start", "tags": []}', LOGGED)
    assert (counts(workload), workload.skipped_lines("not understood")) == ({LAYER: 1}, 4)


def test_quoted_lines_are_short_and_hold_no_control_characters():
    (skipped,) = read(TUNED, "\x1b]0;title\x07\u202e" + "x" * 500).skipped
    assert skipped.text.isprintable()
    assert len(skipped.text) < 150


def test_sources_merge_and_an_empty_one_is_mentioned(tmp_path):
    (tmp_path / "rank0").write_text(LOGGED)
    (tmp_path / "rank1").write_text("")
    workload = read_workload(tmp_path / "rank0", str(tmp_path / "rank1"), io.BytesIO(TUNED.encode()))
    assert counts(workload) == {LAYER: 2}
    assert workload.notes == (f"{tmp_path}/rank1: it holds no GEMM that can be tuned",)


def test_an_endless_line_is_reported_without_being_held():
    endless = io.BytesIO(b"x" * (20 * text.MAX_LINE_CHARS) + b"\n1x1x1\n")
    tracemalloc.start()
    workload = read_workload(endless)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert workload.skipped[0].why.startswith("longer than")
    assert peak_bytes < 8 * text.MAX_LINE_CHARS


def test_repeats_are_parsed_once_though_their_prefixes_and_pointers_differ(monkeypatch):
    parsed, interpret = [], lines.interpret
    monkeypatch.setattr(lines, "interpret", lambda *args: parsed.append(args) or interpret(*args))
    log = [f"{traced(call=call)}\n{call}.5 {LOGGED.replace('96', '32')}\nstep {call}" for call in range(500)]
    assert list(counts(read(*log)).values()) == [500, 500]
    assert len(parsed) < 10


def test_nothing_is_lost_when_the_cache_of_lines_is_emptied(monkeypatch):
    log = ["m,n,k", *(f"{1 + i % 7},1,1\nnoise\n1,x,1" for i in range(50))]
    expected = read(*log)
    monkeypatch.setattr(lines, "_CACHE_LIMIT_BYTES", 10_000)
    forgetful = read(*log)
    assert forgetful.demands == expected.demands
    assert forgetful.skipped_lines("not understood") == expected.skipped_lines("not understood") == 100


@pytest.mark.parametrize(
    ("typed", "tokens"),
    [("7", (7,)), ("8, 1,8", (1, 8)), ("1-3", (1, 2, 3)), ("16-50:16,1", (1, 16, 32, 48))],
)
def test_token_counts_are_lists_and_ranges(typed, tokens):
    assert parse_tokens(typed) == tokens


def test_graph_stands_for_the_51_sizes_that_engines_capture():
    sizes = parse_tokens("graph")
    assert (len(sizes), sizes[:5], sizes[33:36], sizes[-1]) == (51, (1, 2, 4, 8, 16), (248, 256, 272), 512)


@pytest.mark.parametrize("typed", ["", "0", "8-1", "1-8:0", "many", "1-2000000000", "9999999999"])
def test_bad_token_counts_are_refused(typed):
    with pytest.raises(ValueError, match=r"token count|upwards"):
        parse_tokens(typed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("zeros", [5, 8])
def test_zeros_at_the_start_hide_no_encoding(zeros, encoding):
    assert "".join(text.read_text(io.BytesIO(bytes(zeros) + TABLE.encode(encoding)))) == TABLE
