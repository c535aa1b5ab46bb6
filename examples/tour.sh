#!/bin/sh
# What `make run` shows on a machine with no GPU. Run it from the checkout, with a file for its results.
# They stay out of the default database, where later plans would take the CPU for their target.
set -eu
db=${1:?name a database file}

step() {
    printf '\n== %s\n' "$1"
    shift
    printf '$ %s\n' "$*"
    "$@"
}

step "There is no GPU here. A plan needs none: this one is for serving Llama 3.1 8B." \
    gemmtune plan examples/llama-8b.json --tokens graph --any-gpu
step "The same search that tunes a GPU, on this CPU's BLAS. Its gains say nothing about a GPU's." \
    gemmtune tune examples/workload.csv --device cpu --dtype f32 --db "$db"
printf '\nTo browse these results and their evidence: gemmtune serve --db %s\n' "$db"
