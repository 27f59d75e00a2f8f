#!/bin/sh
# Compiles a language model into a program, and has that continue a text: demo.sh TENON OUTPUT_FOLDER
# The variables MODEL, PROMPT, TOKENS, WEIGHTS (f16, int8, int4, or empty for the model's own) and THREADS say more.
set -eu
tenon=$1 here=$(dirname "$0") model=${MODEL:-HuggingFaceTB/SmolLM2-135M} weights=${WEIGHTS-int8}
out=$2/$(basename "$model") venv=$2/venv

step() {
    printf '\n$ %s\n' "$*"
    "$@"
}

if [ ! -f "$out/decoder.onnx" ]; then
    python3 -m venv "$venv"
    step "$venv/bin/pip" install --quiet -r "$here/requirements.txt"
    step "$venv/bin/python" "$here/export.py" "$model" "$out"
fi
step "$tenon" build "$out/decoder.onnx" -o "$out" --dim N=1..64 --dim P=0..1023 --state 'present_*=past_*' \
    --threads "${THREADS:-1}" ${weights:+--weights "$weights"}
# shellcheck disable=SC2086 # CC and CFLAGS may hold several words
step ${CC:-cc} -O2 ${CFLAGS:-} -I "$out" "$here/main.c" "$out"/*.c -lm -pthread -o "$out/generate"
step "$out/generate" "${PROMPT:-A compiler is a program that}" "${TOKENS:-64}"
