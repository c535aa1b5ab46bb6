# Sourced by the scripts that build a part of the rig from Debian's packages. Nothing is installed on the host.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
sys=sys/usr/lib/x86_64-linux-gnu  # where unpacked libraries lie
tar_options=()                    # with which a script leaves files out

give_up() {
    echo "$0: $*" >&2
    exit 1
}

# Enters a folder, and keeps other builds out of it until the script ends.
work_in() {
    mkdir -p "$1"
    cd "$1"
    exec 9<. && flock 9
}

# apt-get with a state of its own, in ./apt.
private_apt() {
    apt-get -qq -oDir::Etc::SourceList="$PWD/apt/sources.list" -oDir::Etc::SourceParts=/dev/null \
        -oDir::State::Lists="$PWD/apt/lists" -oDir::State::status=/dev/null -oDir::Cache="$PWD/apt/cache" \
        -oAcquire::Languages=none -oAPT::Sandbox::User="$(id -un)" "$@"
}

# Usage: list_packages SUITE...    It asks the mirror that this machine already uses.
list_packages() {
    local release mirror name
    release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $release" "Component: main" | sed -n 1p)}
    [ -n "$mirror" ] || give_up "apt's configuration names no Debian mirror; set DEBIAN_MIRROR"
    rm -rf apt
    mkdir -p apt/lists/partial apt/cache
    for name in $(printf '%s\n' "$@" | sort -u); do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $name main"
    done >apt/sources.list
    private_apt update --error-on=any || give_up "the mirror does not serve $*; set DEBIAN_MIRROR"
}

# Usage: unpack_packages PACKAGE/SUITE...    Replaces ./sys, and lists the versions in ./PACKAGES.
unpack_packages() {
    local deb
    rm -rf sys PACKAGES ./*.deb
    mkdir sys
    private_apt download "$@" || give_up "its packages could not be downloaded; Debian may have moved them"
    for deb in *.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x -C sys "${tar_options[@]}"
        dpkg-deb --show "$deb" >>PACKAGES
    done
    rm -r apt ./*.deb
}

# Usage: weaken_new_needs LIBRARY
# It asks for two symbol versions newer than Debian 12's, for a few trivial symbols that the stand-in supplies.
# This marks those two needs weak, which changes one byte each.
weaken_new_needs() {
    python3 - "$1" <<'PY'
import re, subprocess, sys
needs = subprocess.check_output(["readelf", "-VW", sys.argv[1]], text=True)
needs = needs.partition("Version needs section")[2]
section = int(re.search(r"Offset: (\w+)", needs)[1], 16)
with open(sys.argv[1], "r+b") as library:
    for entry in re.findall(r"(\w+): +Name: (?:GLIBC_2\.38|GLIBCXX_3\.4\.32) ", needs):
        library.seek(section + int(entry, 16) + 4)  # Elf64_Vernaux.vna_flags
        library.write(b"\x02")  # VER_FLG_WEAK
PY
}

# Usage: version_of PACKAGE
version_of() { awk -v name="$1" '$1 ~ "^" name "(:|$)" { print $2 }' PACKAGES; }
