#!/bin/sh
# Writes the manual page from the command's own help: manual.sh build/tenon tenon.1
set -eu
tenon=$1
commands=$("$tenon" --help | awk '/^  [a-z]/ { print $1 }')

# A line of help is a term, two or more spaces, and what it means.
entries() {
    sed -e 's/\\/\\e/g' -e 's/-/\\-/g' | awk -F '  +' '{ printf ".TP\n.B %s\n\\&%s.\n%s", $1, $2, $3 ? "For: " $3 ".\n" : "" }'
}

# Each option once, with the commands that take it.
options() {
    for command in $commands; do
        "$tenon" "$command" --help | sed -n "s/^  \(-.*\)/\1  $command/p"
    done | awk -F '  +' '{
        key = $1 "  " $2
        if (key in users) users[key] = users[key] ", " $3; else { order[++count] = key; users[key] = $3 }
    } END { for (i = 1; i <= count; i++) print order[i] "  " users[order[i]] }'
}

cat >"$2" <<PAGE
.TH TENON 1 "" "$("$tenon" --version)"
.SH NAME
tenon \\- compile a kernel or a model to plain C
.SH SYNOPSIS
.B tenon
.IR "COMMAND FILE " [ OPTIONS ]
.SH DESCRIPTION
Tenon turns a TFLite or ONNX model, a TVMScript function, or a kernel or graph in its own .tn language into C that needs
no runtime and no heap. An input with one extra leading axis is a stack of cases.
.SH COMMANDS
$(for command in $commands; do
    "$tenon" "$command" --help | sed -n -e '1{s/\.$//;h;}' -e '/^Usage: /{s///;s/ \[OPTIONS\]//;G;s/\n/  /p;}'
done | entries)
.SH OPTIONS
$(options | entries)
.SH ENVIRONMENT
$(entries <<'TABLE'
CC, CFLAGS, AR  The C compiler, its flags and the archiver. No shell reads them
CROSS_CC, CROSS_CFLAGS, CROSS_AR  The same, for another machine
TENON_CACHE_DIR  Where compiled programs are kept; otherwise $XDG_CACHE_HOME/tenon or ~/.cache/tenon
TABLE
)
.SH EXIT STATUS
0 on success, 1 for input that is refused or a check that fails, 2 for a wrong command line.
.SH EXAMPLES
.nf
tenon build model.tflite \\-\\-target cortex\\-m4 \\-o model
tenon run model.onnx \\-\\-input x.npy \\-\\-output y.npy
tenon report model.tflite \\-\\-target vta \\-o model.html
.fi
.SH SEE ALSO
The manual, in share/doc/tenon under the prefix that Tenon is installed in.
PAGE
