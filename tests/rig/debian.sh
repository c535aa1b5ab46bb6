# Sourced by the scripts that build a part of the rig from Debian's packages. Nothing is installed on the host.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
sys=sys/usr/lib/x86_64-linux-gnu  # where unpacked libraries lie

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
    private_apt download "$@" || give_up "its packages could not be downloaded; Debian may have moved them"
    for deb in *.deb; do
        dpkg-deb -x "$deb" sys
        dpkg-deb --show "$deb" >>PACKAGES
    done
    rm -r apt ./*.deb
}

# Usage: version_of PACKAGE
version_of() { awk -v name="$1" '$1 ~ "^" name "(:|$)" { print $2 }' PACKAGES; }
