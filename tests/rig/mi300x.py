"""Usage: mi300x.py TABLES OUT

Debian has no gfx942 kernels. This writes gfx90a's tables, and gfx1201's for fp8, under that name and with
FNUZ for fp8. The library's host code for an MI300X then runs, on solutions that are not an MI300X's.
"""

import re
import sys
from pathlib import Path

import msgpack

MASTER = "TensileLibrary_lazy_{}"
INDEX_TABLE = "TensileLiteLibrary_lazy_Mapping"
FP8_TYPES = ("Float8", "BFloat8", "Float8Float8", "Float8BFloat8", "BFloat8Float8", "BFloat8BFloat8")
NEW_WORDS = {"gfx90a": "gfx942", "gfx1201": "gfx942", **{name: f"{name}_fnuz" for name in FP8_TYPES}}


def renamed(table_name):
    return re.sub("gfx90a|gfx1201", "gfx942", table_name)


def with_new_words(packed):
    """Unpacking the large tables would be slow. MessagePack has no offsets, so a string may change length."""
    for old, new in NEW_WORDS.items():
        packed = packed.replace(msgpack.packb(old), msgpack.packb(new))
    return packed


def placeholders(value):
    """The entries of a master table that each name another table."""
    if isinstance(value, dict) and value.get("type") == "Placeholder":
        yield value
    elif isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from placeholders(entry)


def add_fp8(master, fp8_master):
    # Some rows are for GPUs with a given number of CUs, and none of those numbers is an MI300X's.
    [any_gpu] = [row for row in master["library"]["rows"] if "CUCount" not in str(row["predicate"])]
    master["library"]["rows"] = [any_gpu]
    for operation, theirs in fp8_master["library"]["rows"][0]["library"]["map"].items():
        rows = [row for row in theirs["rows"][0]["library"]["rows"] if "Float8" in str(row["predicate"])]
        any_gpu["library"]["map"][operation]["rows"][0]["library"]["rows"] += rows


def main(tables, out):
    def read(name):
        return (tables / f"{name}.dat").read_bytes()

    def unpack(name):
        return msgpack.unpackb(read(name), strict_map_key=False)

    def write(name, packed):
        (out / f"{renamed(name)}.dat").write_bytes(with_new_words(packed))

    master = unpack(MASTER.format("gfx90a"))
    add_fp8(master, unpack(MASTER.format("gfx1201")))
    names = {placeholder["value"] for placeholder in placeholders(master)}
    for placeholder in placeholders(master):
        placeholder["value"] = renamed(placeholder["value"])
    first_indices = {index: renamed(name) for index, name in unpack(INDEX_TABLE).items() if name in names}

    out.mkdir()
    write(MASTER.format("gfx90a"), msgpack.packb(master))
    write(INDEX_TABLE, msgpack.packb(first_indices))
    (out / "Kernels.so-000-gfx942.hsaco").touch()  # the stand-in never reads a code object
    for name in names:
        write(name, read(name))
        (out / f"{renamed(name)}.co").touch()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
