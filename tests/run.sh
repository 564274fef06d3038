#!/bin/sh
# Installs torch_tigre and runs its tests, on the GPU too if there is one. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
python=$(TORCH_TIGRE_REQUIRE_CPU=1 sh install.sh test)
exec "$python" -m pytest "$@"
