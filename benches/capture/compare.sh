#!/usr/bin/env bash
# Times a program alone, under `capture`, and under `ncu --set full`. It needs a GPU, and ncu.
#
#     benches/capture/compare.sh WARPTALLY DIR python3 benches/capture/train.py
set -euo pipefail
warptally=$1 dir=$2
shift 2

timed() {
    TIMEFORMAT="$1: %R s"
    shift
    time "$@" >/dev/null 2>&1
}

# The first run fills the caches of files and of compiled code.
"$@" >/dev/null
timed "the program" "$@"
timed "capture" "$warptally" capture "$dir" --no-table -- "$@"
timed "capture and prediction" "$warptally" capture "$dir" -- "$@"
du -sh "$dir"
timed "ncu --set full" ncu --set full --clock-control none --force-overwrite --export "$dir/ncu" "$@"
du -h "$dir/ncu.ncu-rep"
