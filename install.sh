#!/bin/sh
# Installs this checkout, editable, into the active venv or conda environment, or else into .venv.
# Usage: sh install.sh [EXTRAS], such as plot or test,dev.
# Progress goes to stderr. The only line on stdout is the path of that environment's Python.
set -eu
cd "$(dirname "$0")"
exec 3>&1 >&2

prefix=${VIRTUAL_ENV:-${CONDA_PREFIX:-$PWD/.venv}}
python=$prefix/bin/python
if [ -z "${VIRTUAL_ENV:-}${CONDA_PREFIX:-}" ] && [ ! -x "$prefix/bin/pip" ]; then
    python3 -m venv "$prefix"
fi
echo "Installing torch_tigre into $prefix"
has() { "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }
has pip || "$python" -m ensurepip
has torch || "$python" -m pip install --quiet torch==2.13.0

extras=${1:-}
if ! has cupy; then # a second CuPy distribution would overwrite the files of the first
    cuda=$("$python" -W ignore -c "
import torch
if torch.cuda.is_available() and torch.version.cuda:
    print('cuda' + torch.version.cuda.partition('.')[0])")
    [ -z "$cuda" ] || extras=${extras:+$extras,}$cuda
fi
"$python" -m pip install --quiet --editable ".${extras:+[$extras]}"
echo "$python" >&3
