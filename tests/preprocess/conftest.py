import numpy as np
import pytest
from faults import SHARED


@pytest.fixture(scope="session")
def wire_frames():
    """The counts, the flat and the dark of a real scan."""
    folder = SHARED / "scans" / "wire"
    if not folder.is_dir():
        pytest.skip("needs the real scans in ../shared")
    read = pytest.importorskip("tifffile").imread
    counts = np.stack([read(path) for path in sorted(folder.glob("tiffs/*.tiff"))[::6]])
    return counts, read(folder / "flat_00001.tiff"), read(folder / "dark_00001.tiff")
