#!/usr/bin/env bash
# Usage: rocblas.sh DIR RIG
# Makes DIR a ROCM_PATH with all that the finished RIG has, and the real rocBLAS of the same Debian suite.
source "$(dirname "$0")/debian.sh"

download() {
    local package=librocblas5 unused=gfx90a
    # rocBLAS has tables for an MI300X. MIGraphX's hipBLASLt, which is sid's, cannot pose as one.
    [ "$suite" = experimental ] || package=librocblas4 unused=gfx942
    tar_options=(--exclude={"*$unused*",'*gfx803*','*gfx90[068]*','*gfx1[02]??*','*gfx110[1-9]*','*gfx115*'})
    list_packages "$suite"
    unpack_packages {$package,librocblas-dev,libroctx64-4}/"$suite"
    # The stand-in never parses a code object, and these would take gigabytes.
    find $sys/rocblas -type f \( -name '*.co' -o -name '*.hsaco' \) -exec truncate --size 1K {} +
    # The library gets another name, so that the front is the only librocblas in a process's memory map.
    mkdir -p lib
    mv "$(realpath $sys/librocblas.so)" lib/real-rocblas.so
    weaken_new_needs lib/real-rocblas.so
    version_of $package >DOWNLOADED
}

link_libraries() {
    ln -sfr "$rig"/lib/hipblaslt $sys/libroctx64.so.4 $sys/rocblas lib/
    ln -sf "$rig"/lib/lib*.so* lib/
    ln -sf real-rocblas.so "lib/$(readelf -d lib/real-rocblas.so | grep -o 'librocblas\.so\.[0-9]*')"
}

compile() {
    g++ -std=c++17 -Wall -shared -fPIC -D__HIP_PLATFORM_AMD__ -O3 -march=native \
        -isystem sys/usr/include -idirafter "$rig/sys/usr/include" "$here"/{rocblas_front,gemm,faults}.cpp \
        -Wl,--no-as-needed,-Bsymbolic,-rpath,'$ORIGIN' lib/libamdhip64.so lib/libroctx64.so.4 lib/real-rocblas.so -o lib/new
    mv lib/new lib/librocblas.so
}

[ $# = 2 ] && [ -s "$2/VERSION" ] || give_up "usage: rocblas.sh DIR RIG, where setup.sh has built RIG"
rig=$(realpath "$2")
suite=$(cat "$rig/SUITE")
work_in "$1"

[ -s DOWNLOADED ] || download
sources=$({ cat "$here/rocblas.sh" "$rig/SOURCES"; echo "$rig"; } | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    link_libraries
    compile
    python3 -c 'import ctypes; ctypes.CDLL("lib/librocblas.so")' ||
        give_up "this build of rocBLAS needs more than the stand-in has; add the symbol named above"
    echo "$sources" >SOURCES  # written last: its presence marks a finished part
fi
echo "rocBLAS $(cat DOWNLOADED) is ready: export ROCM_PATH=$PWD"
