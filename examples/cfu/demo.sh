#!/bin/sh
# Checks each model on the RTL, counts its cycles there, and estimates them without it: demo.sh TENON RUNNER MODEL...
set -eu
tenon=$1 runner=$2 target=$(dirname "$0")/unit.tn
shift 2

step() {
    printf '\n$ %s\n' "$*"
    "$@"
}

for model; do
    step "$tenon" verify "$model" --target "$target" --runner "$runner"
    step "$tenon" bench "$model" --target "$target" --runner "$runner"
    step "$tenon" bench "$model" --target "$target" | grep '^$ \|^total\|^Cycles'
done
