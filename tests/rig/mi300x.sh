#!/usr/bin/env bash
# Usage: mi300x.sh DIR RIG
# Writes tables to DIR with which the finished RIG's library takes the stand-in for an MI300X.
source "$(dirname "$0")/debian.sh"

[ $# = 2 ] && [ -s "$2/VERSION" ] || give_up "usage: mi300x.sh DIR RIG, where setup.sh has built RIG"
rig=$(realpath "$2")
work_in "$1"

sources=$(cat "$here"/mi300x.{sh,py} "$rig/VERSION" | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    list_packages sid
    unpack_packages python3-msgpack/sid
    rm -rf library
    PYTHONPATH=sys/usr/lib/python3/dist-packages python3 "$here/mi300x.py" "$rig/lib/hipblaslt/library" library
    echo "$sources" >SOURCES  # written last: its presence marks a finished part
fi
echo "the MI300X's tables are ready in $PWD/library"
