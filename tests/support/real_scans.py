"""Real scanners' files, which are not part of the project. See tests/data/README.md."""

import os
from pathlib import Path

import pytest


def real_file(name):
    """Its path in the folder that TORCH_TIGRE_REAL_SCANS names. Without it, the test is skipped."""
    folder = os.environ.get("TORCH_TIGRE_REAL_SCANS")
    if not folder or not (path := Path(folder, name)).exists():
        pytest.skip(f"needs {name} in the folder that TORCH_TIGRE_REAL_SCANS names")
    return path
