#!/usr/bin/env bash
# Usage: setup.sh DIR [sid|experimental]
# Builds Debian's real hipBLASLt over a stand-in HIP runtime in DIR. Installs nothing on the host.
# Needs Debian 12 or later on x86-64, with apt, g++, binutils and python3.
# Afterwards: ROCM_PATH=DIR for gemmtune, and DIR/bin/hipblaslt-bench.
# Run again, it only recompiles the stand-in, and only if its sources have changed.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
suite=${2:-sid}
sys=sys/usr/lib/x86_64-linux-gnu
bench=sys/usr/libexec/rocm/libhipblaslt1-bench/hipblaslt-bench

give_up() {
    echo "cannot build the hipBLASLt rig ($suite): $*" >&2
    exit 1
}

# With a private apt state, from the mirror that this machine already uses.
download() {
    local release mirror name apt deb
    release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $release" "Component: main" | sed -n 1p)}
    [ -n "$mirror" ] || give_up "apt's configuration names no Debian mirror; set DEBIAN_MIRROR"
    rm -rf apt bin lib sys
    mkdir -p apt/lists/partial apt/cache apt/debs bin lib sys
    for name in $(printf '%s\n' sid "$suite" | sort -u); do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $name main"
    done >apt/sources.list
    apt=(apt-get -qq -oDir::Etc::SourceList="$PWD/apt/sources.list" -oDir::Etc::SourceParts=/dev/null
         -oDir::State::Lists="$PWD/apt/lists" -oDir::State::status=/dev/null -oDir::Cache="$PWD/apt/cache"
         -oAcquire::Languages=none)
    "${apt[@]}" update --error-on=any || give_up "the mirror does not serve that suite; set DEBIAN_MIRROR"
    (
        cd apt/debs
        "${apt[@]}" download {libhipblaslt1,libhipblaslt1-bench,libhipblaslt-dev,libamdhip64-dev}/"$suite" \
            {libhipblas-common-dev,libc6,libstdc++6,libgcc-s1,libomp5}/sid
    ) || give_up "its packages could not be downloaded; Debian may have moved hipBLASLt out of that suite"
    for deb in apt/debs/*.deb; do dpkg-deb -x "$deb" sys; done
    dpkg-deb -f apt/debs/libhipblaslt1_*.deb Version >DOWNLOADED
    rm -r apt
}

# The library asks for two symbol versions newer than Debian 12's, each for one trivial symbol.
# In a copy, mark those two needs weak (one byte each); the stand-in supplies the symbols.
# The copy has another name, so that the front is the only libhipblaslt in a process's memory map.
adapt_library() {
    cp -L $sys/libhipblaslt.so.1 lib/new
    python3 - lib/new <<'PY'
import re, subprocess, sys
needs = subprocess.check_output(["readelf", "-VW", sys.argv[1]], text=True)
needs = needs.partition("Version needs section")[2]
section = int(re.search(r"Offset: (\w+)", needs)[1], 16)
with open(sys.argv[1], "r+b") as library:
    for entry in re.findall(r"(\w+): +Name: (?:GLIBC_2\.38|GLIBCXX_3\.4\.32) ", needs):
        library.seek(section + int(entry, 16) + 4)  # Elf64_Vernaux.vna_flags
        library.write(b"\x02")  # VER_FLG_WEAK
PY
    mv lib/new lib/real-hipblaslt.so
    ln -sf real-hipblaslt.so lib/libhipblaslt.so.1
    ln -sfn ../$sys/hipblaslt lib/hipblaslt
}

# Each file is moved into place, which leaves running processes their old one.
compile() {
    local runtime cxx
    runtime=$(readelf -d lib/libhipblaslt.so.1 | grep -o 'libamdhip64\.so\.[0-9]*')
    cxx=(g++ -std=c++17 -Wall -shared -fPIC -D__HIP_PLATFORM_AMD__ -idirafter sys/usr/include -o lib/new)
    "${cxx[@]}" -O2 "$here"/{runtime,memory,stubs}.cpp -Wl,-soname,"$runtime",--version-script="$here/versions.map"
    mv lib/new "lib/$runtime"
    ln -sf "$runtime" lib/libamdhip64.so
    ln -sf "$runtime" "lib/$(readelf -d $bench | grep -o 'librocm_smi64\.so\.[0-9]*')"
    "${cxx[@]}" -O3 -march=native "$here"/{front,gemm,faults,stream_k}.cpp \
        -Wl,--no-as-needed,-rpath,'$ORIGIN' "lib/$runtime" lib/libhipblaslt.so.1
    mv lib/new lib/libhipblaslt.so
}

# The bench runs on Debian's untouched library, under the loader that was unpacked with it.
wrap_bench() {
    cat >bin/hipblaslt-bench <<SH
#!/bin/sh
rig=\$(dirname "\$(realpath "\$0")")/..
exec "\$rig/$sys/ld-linux-x86-64.so.2" --library-path "\$rig/$sys:\$rig/lib" "\$rig/$bench" "\$@"
SH
    chmod +x bin/hipblaslt-bench
}

[ $# -ge 1 ] && [[ $suite =~ ^(sid|experimental)$ ]] || give_up "usage: setup.sh DIR [sid|experimental]"
[ "$(uname -m)" = x86_64 ] || give_up "it needs an x86-64 machine"
for tool in apt-get dpkg-deb flock g++ python3 readelf; do
    command -v $tool >/dev/null || give_up "$tool is not installed"
done
mkdir -p "$1"
cd "$1"
exec 9<. && flock 9
[ -n "$(ls -A)" ] || echo "$suite" >SUITE
[ "$(cat SUITE 2>/dev/null)" = "$suite" ] || give_up "$PWD holds something else; name an empty folder"

[ -s DOWNLOADED ] || download
sources=$({ cat "$here"/*.{cpp,h,map,sh}; g++ -march=native -Q --help=target; } | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    adapt_library
    compile
    wrap_bench
    python3 -c 'import ctypes; ctypes.CDLL("lib/libhipblaslt.so")' && bin/hipblaslt-bench >/dev/null ||
        give_up "this build of hipBLASLt needs more than the stand-in has; add the symbol named above"
    echo "$sources" >SOURCES
    cp DOWNLOADED VERSION  # written last: its presence marks a finished rig
fi
echo "hipBLASLt $(cat VERSION) is ready: export ROCM_PATH=$PWD"
