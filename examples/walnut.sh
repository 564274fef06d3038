#!/bin/sh
# Installs torch_tigre and reconstructs the walnut. Arguments go to walnut.py.
set -eu
here=$(dirname "$0")
python=$(sh "$here/../install.sh" plot)
exec "$python" "$here/walnut.py" "$@"
