#!/bin/sh
# Usage, in an image: install.sh EXTRA [PREFIX]. Installs the wheel beside this script, and a user to run it.
# If the image's Python is too old, gemmtune gets an environment of its own under PREFIX (/usr/local).
set -eu
extra=$1
prefix=${2:-/usr/local}
wheel=$(echo "$(dirname "$0")"/gemmtune-*.whl)

# Prints the Lt library that the image's PyTorch loads, if there is one. That needs no GPU.
find_library() {
    python3 -c '
import importlib.util, os, re
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # what PyTorch prints is no part of the answer
if importlib.util.find_spec("torch"):
    import torch
    found = re.search(r" (/.*/lib(hipblaslt|cublasLt)[^/\n]*)$", open("/proc/self/maps").read(), re.MULTILINE)
    print(found[1] if found else "", file=answer, flush=True)'
}

python_suits() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'
}

# Only an environment of its own cannot do without this answer.
library=$(find_library) || python_suits
set -- "${wheel}[$extra]"
# An application for CUDA 12 may run on a driver that is too old for cuda-bindings 13.
case $extra:$library in *cuda*:*/libcublasLt*.so.12*) set -- "$@" 'cuda-bindings<13' ;; esac

if python_suits; then
    # Into the image's own Python, even one that its distribution manages: the tuner finds the
    # application's PyTorch there, and with it the copy of the library that the application loads.
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir "$@"
else
    side=$prefix/lib/gemmtune
    # The image's PYTHONPATH is for its own Python. uv downloads a newer one, unless the image has it.
    unset PYTHONPATH
    python3 -m pip install --no-cache-dir --target "$side/uv" uv
    UV_PYTHON_INSTALL_DIR=$side/python "$side/uv/bin/uv" run --no-cache --no-project --python 3.12 \
        python -m venv "$side/venv"
    rm -r "$side/uv"
    "$side/venv/bin/python" -m pip install --no-cache-dir "$@"

    case $library in
    */libcublasLt*) variable=GEMMTUNE_CUBLASLT_FILE ;;
    *) variable=GEMMTUNE_HIPBLASLT_FILE ;;
    esac
    mkdir -p "$prefix/bin"
    cat >"$prefix/bin/gemmtune" <<END
#!/bin/sh
unset PYTHONPATH
export $variable="\${$variable:-$library}"
exec "$side/venv/bin/gemmtune" "\$@"
END
    chmod 755 "$prefix/bin/gemmtune"
fi

groupadd --gid 10001 gemmtune
useradd --uid 10001 --gid 10001 --create-home --no-log-init gemmtune
