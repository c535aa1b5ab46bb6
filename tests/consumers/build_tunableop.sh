#!/usr/bin/env bash
# Usage: build_tunableop.sh DIR RIG ROCBLAS
# Makes DIR/tunableop, which is tunableop.cpp on the hipBLASLt and the stand-in of the finished experimental RIG,
# and on the rocBLAS that rocblas.sh has built over it.
# It installs PyTorch's CUDA wheel into DIR, which takes over 5 GB but needs no NVIDIA GPU or driver.
source "$(dirname "$0")/../rig/debian.sh"
torch_version=2.14.1

download() {
    rm -f DOWNLOADED
    python3 -m venv --clear venv
    venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile "torch==$torch_version"
    echo "$torch_version" >DOWNLOADED
}

compile() {
    local torch
    torch=$(echo "$PWD"/venv/lib/python3*/site-packages/torch)
    # Empty files hide the CUDA headers. tunableop_device.h declares what is needed of them.
    mkdir -p empty/{ATen,c10}/cuda
    touch empty/ATen/cuda/{CUDAContext,CUDADataType,CUDABlas,Exceptions,Sleep}.h \
        empty/c10/cuda/CUDACachingAllocator.h empty/cuda_runtime.h
    # PyTorch's timers stay unresolved. Only TunableOp's own tuning calls them, and that is off.
    g++ -std=c++20 -w -DUSE_ROCM -DROCM_VERSION=70204 -DHIPBLASLT_OUTER_VEC -DROCBLAS_BETA_FEATURES_API \
        -DAT_PER_OPERATOR_HEADERS -DFMT_HEADER_ONLY -D__HIP_PLATFORM_AMD__ \
        -Iempty -I"$torch/include" -I"$rocblas/sys/usr/include" -idirafter "$rig/sys/usr/include" \
        "$here/tunableop.cpp" -o tunableop -rdynamic -Wl,--unresolved-symbols=ignore-all,-z,lazy \
        -L"$torch/lib" -Wl,-rpath,"$torch/lib" -ltorch_cuda -ltorch_cpu -lc10 \
        -L"$rocblas/lib" -Wl,-rpath,"$rocblas/lib" -lrocblas -l:real-rocblas.so \
        -L"$rig/lib" -Wl,-rpath,"$rig/lib" -lhipblaslt -l:libhipblaslt.so.1 -lamdhip64
}

[ $# = 3 ] && [ -s "$2/VERSION" ] && [ -s "$3/SOURCES" ] ||
    give_up "usage: build_tunableop.sh DIR RIG ROCBLAS, where setup.sh has built RIG, and rocblas.sh ROCBLAS"
rig=$(realpath "$2") rocblas=$(realpath "$3")
work_in "$1"

[ "$(cat DOWNLOADED 2>/dev/null)" = "$torch_version" ] || download
sources=$({ cat "$here"/*tunableop*.{sh,cpp,h} "$rig/VERSION"; echo "$PWD $rig $rocblas"; } | sha256sum)
if [ "$(cat SOURCES 2>/dev/null)" != "$sources" ]; then
    compile
    echo "$sources" >SOURCES  # written last: its presence marks a finished part
fi
echo "TunableOp of PyTorch $torch_version is ready: $PWD/tunableop"
