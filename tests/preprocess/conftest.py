import numpy as np
import pytest
import tifffile
from real_scans import real_file


@pytest.fixture(scope="session")
def wire_frames():
    """The counts, the flat and the dark of a real scan."""
    folder = real_file("scans/wire")
    read = tifffile.imread
    counts = np.stack([read(path) for path in sorted(folder.glob("tiffs/*.tiff"))[::6]])
    return counts, read(folder / "flat_00001.tiff"), read(folder / "dark_00001.tiff")
