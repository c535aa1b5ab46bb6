"""Noticing a SQLite file on a network file system, as a cluster's home folders often are.

The users of a write-ahead log coordinate through shared memory, which other machines do not see.
"""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
ADVICE = "give --db a path on a local disk; several machines need `gemmtune serve` or PostgreSQL"

_NETWORK_TYPES = re.compile(
    r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|wekafs|panfs|ceph|afs|9p|gfs2|ocfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|juicefs|gcsfuse|s3fs|rclone)"
)


def network_warning(location: str) -> str | None:
    """What is wrong with this place for a database. None for a local disk, a URL, or outside Linux."""
    kind = _file_system_type(Path(os.path.realpath(location))) if os.path.isabs(location) else ""
    if not _NETWORK_TYPES.fullmatch(kind):
        return None
    return (
        f"it is on a network file system ({kind}), where SQLite's write-ahead log can fail, "
        "and use from two machines can damage it"
    )


def _file_system_type(path: Path) -> str:
    try:
        mounts = [line.split(b" ") for line in MOUNTS.read_bytes().splitlines()]
    except OSError:
        return ""
    # Of two mounts on one folder, as with an automounter, the later one counts.
    types = {_unescaped(folder): kind.decode() for _, folder, kind, *_ in mounts}
    return next((types[folder] for folder in (path, *path.parents) if folder in types), "")


def _unescaped(folder: bytes) -> Path:
    r"""The kernel writes a space as \040."""
    return Path(os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), folder)))
