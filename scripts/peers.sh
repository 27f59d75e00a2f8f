#!/bin/sh
# Installs what `make bench` compares with, in a virtual environment that the tests never see: peers.sh FOLDER
# A peer that this machine cannot have is no error: the bench says that it is left out.
set -eu
venv=$1
scripts/venv.sh "$venv"
scripts/require.sh vision || echo "Going on without torchvision"
[ -d "$venv/llama.cpp" ] || micromamba create --quiet --yes --prefix "$(realpath "$venv")/llama.cpp" \
    --channel conda-forge 'llama.cpp=9222=cpu*' || echo "Going on without llama.cpp, which micromamba installs"
cmp -s requirements-bench.txt "$venv/requirements-bench.txt" && exit 0

echo "Installing the peers of requirements-bench.txt into $venv"
complete=true
for package in $(sed 's/#.*//' requirements-bench.txt); do
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$package" && continue
    echo "Going on without $package"
    complete=false
done
if $complete; then
    cp requirements-bench.txt "$venv"
fi
