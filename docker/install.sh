#!/bin/sh
# Usage, in an image: install.sh EXTRA. Installs the wheel beside this script, and a user to run it.
set -eu

# Into the image's own Python, even one that its distribution manages: the tuner must find the
# application's PyTorch there, and with it the copy of the library that the application loads.
for wheel in "$(dirname "$0")"/gemmtune-*.whl; do
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "${wheel}[$1]"
done

groupadd --gid 10001 gemmtune
useradd --uid 10001 --gid 10001 --create-home --no-log-init gemmtune
