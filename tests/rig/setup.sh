#!/usr/bin/env bash
# Usage: setup.sh DIR [sid|experimental]
# Builds Debian's real hipBLASLt over a stand-in HIP runtime in DIR. Installs nothing on the host.
# Needs Debian 12 or later on x86-64, with apt, g++, binutils and python3.
# Afterwards: ROCM_PATH=DIR for gemmtune, and DIR/bin/hipblaslt-bench.
# Run again, it only recompiles the stand-in, and only if its sources have changed.
source "$(dirname "$0")/debian.sh"
suite=${2:-sid}
bench=sys/usr/libexec/rocm/libhipblaslt1-bench/hipblaslt-bench

download() {
    list_packages sid "$suite"
    unpack_packages {libhipblaslt1,libhipblaslt1-bench,libhipblaslt-dev,libamdhip64-dev}/"$suite" \
        {libhipblas-common-dev,libc6,libstdc++6,libgcc-s1,libomp5}/sid
    mkdir -p bin lib
    version_of libhipblaslt1 >DOWNLOADED
}

# The copy has another name, so that the front is the only libhipblaslt in a process's memory map.
adapt_library() {
    cp -L $sys/libhipblaslt.so.1 lib/new
    weaken_new_needs lib/new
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
work_in "$1"
[ -n "$(ls -A)" ] || echo "$suite" >SUITE
[ "$(cat SUITE 2>/dev/null)" = "$suite" ] || give_up "$PWD holds something else; name an empty folder"

[ -s DOWNLOADED ] || download
sources=$({ cat "$here"/{*.cpp,*.h,*.map,setup.sh}; g++ -march=native -Q --help=target; } | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    adapt_library
    compile
    wrap_bench
    python3 -c 'import ctypes; ctypes.CDLL("lib/libhipblaslt.so")' && bin/hipblaslt-bench >/dev/null ||
        give_up "this build of hipBLASLt needs more than the stand-in has; add the symbol named above"
    cp DOWNLOADED VERSION
    echo "$sources" >SOURCES  # written last: its presence marks a finished part
fi
echo "hipBLASLt $(cat VERSION) is ready: export ROCM_PATH=$PWD"
