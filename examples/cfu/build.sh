#!/bin/sh
# Builds FOLDER/vexriscv, the RTL as a runner: build.sh PYTHON FOLDER [-GCOLUMNS=4 ...]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
core=$("$1" -c 'import pythondata_cpu_vexriscv as cpu; print(cpu.data_file("VexRiscv_FullCfu.v"))')
folder=$2
shift 2
mkdir -p "$folder"
verilator --cc --exe --build -O3 --x-initial unique --top-module system --timescale 1ns/1ps -Wno-WIDTH -Wno-PINMISSING \
    -Wno-CASEINCOMPLETE -MAKEFLAGS 'OPT_FAST=-O2 OPT_GLOBAL=-O0' --Mdir "$folder" -o vexriscv "$@" \
    "$core" "$here/unit.v" "$here/system.v" "$here/runner.cpp" >"$folder/log" 2>&1 || { cat "$folder/log" >&2; exit 1; }
