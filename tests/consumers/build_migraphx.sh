#!/usr/bin/env bash
# Usage: build_migraphx.sh DIR RIG
# Makes DIR/migraphx-driver, which is Debian sid's, run on the hipBLASLt and the stand-in of the finished sid RIG.
source "$(dirname "$0")/../rig/debian.sh"

# The rig has the first two. The others would add 2.5 GB, and a model of bare GEMMs on hipBLASLt does not use them.
left_out='^(libhipblaslt|libamdhip64|librocblas|libmiopen)'

download() {
    list_packages sid
    unpack_packages $(private_apt install --simulate --no-install-recommends migraphx |
        awk -v left_out="$left_out" '$1 == "Inst" && $2 !~ left_out { print $2 "/sid" }')
    version_of migraphx >DOWNLOADED
}

# In place of rocBLAS and MIOpen: every function that MIGraphX links to, which ends the process if it is called.
stub_other_libraries() {
    local gpu name
    gpu=$(echo $sys/migraphx/lib/libmigraphx_gpu.so.*.0)
    nm -D --undefined-only "$gpu" >symbols
    mkdir -p lib
    {
        echo '#include <err.h>'
        for name in $(grep -oP ' \K(rocblas_|miopen)\w+' symbols); do
            echo "int $name() { errx(1, \"the rig's MIGraphX has no $name\"); }"
        done
    } >stubs.c
    echo "$(grep -oP -m1 ' miopen\w+@\K.*' symbols) { global: miopen*; };" >stubs.map
    for name in $(readelf -d "$gpu" | grep -oP 'lib(rocblas|MIOpen)\.so\.\d+'); do
        gcc -shared -fPIC stubs.c -Wl,--version-script=stubs.map -o "lib/$name"
    done
    rm symbols stubs.c stubs.map
}

# It needs sid's C library, and so sid's loader. The rig's front goes before the real hipBLASLt.
# Where ROCM_PATH is a rig with rocBLAS, that takes the place of the stub.
wrap_driver() {
    cat >migraphx-driver <<SH
#!/bin/sh
lib="$rig/lib" fronts="$rig/lib/libhipblaslt.so"
if [ -e "\${ROCM_PATH:-}/lib/real-rocblas.so" ]; then
    lib="\$ROCM_PATH/lib"
    fronts="\$fronts:\$lib/librocblas.so:\$lib/real-rocblas.so"
fi
exec "$PWD/$sys/ld-linux-x86-64.so.2" --preload "\$fronts" \\
    --library-path "\$lib:$PWD/lib:$PWD/$sys:$PWD/$sys/migraphx/lib" "$PWD/sys/usr/bin/migraphx-driver" "\$@"
SH
    chmod +x migraphx-driver
}

[ $# = 2 ] && [ -s "$2/VERSION" ] || give_up "usage: build_migraphx.sh DIR RIG, where setup.sh has built RIG"
rig=$(realpath "$2")
work_in "$1"

[ -s DOWNLOADED ] || download
sources=$({ cat "$here/build_migraphx.sh"; echo "$PWD $rig"; } | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    stub_other_libraries
    wrap_driver
    ./migraphx-driver op --list >/dev/null ||
        give_up "this build of MIGraphX needs more than the stand-in has; add the symbol named above"
    echo "$sources" >SOURCES  # written last: its presence marks a finished part
fi
echo "MIGraphX $(cat DOWNLOADED) is ready: $PWD/migraphx-driver"
