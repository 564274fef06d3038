import dataclasses

import pytest
from scanner_files import write_nikon

from torch_tigre.cli import main


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Runs `torch-tigre` in this process. An error must be one line, and the last."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        outcome = Outcome(status, *capsys.readouterr())
        assert outcome.err.count("error: ") == (status != 0)
        assert not status or outcome.err.splitlines()[-1].startswith("error: ")
        return outcome

    return run


@pytest.fixture(scope="session")
def nikon(tmp_path_factory):
    """A scan whose file states no offset, though it has one. Tests must not change its files."""
    return write_nikon(tmp_path_factory.mktemp("nikon"), views=120, axis=1.7, stated=False)
