"""Signals reach Python during a long call on the CPU."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import PROGRAMS, run_python
from scans import cone, turn

import torch_tigre as tt

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_every_kind_of_call(threads):
    assert "interrupted 20 calls" in run_python(PROGRAMS / "interrupted_calls.py", threads)


def test_a_handler_that_raises_nothing_leaves_the_result_alone():
    A = tt.Projector(cone(accuracy=0.01), turn(25), "interpolated")
    x, handled = torch.rand(A.domain_shape), []
    with ThreadPoolExecutor(1) as pool:  # only the main thread stops for signals
        want = pool.submit(A, x).result()
    old = signal.signal(signal.SIGVTALRM, lambda *_: handled.append(True))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        got = A(x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)
    assert handled
    assert torch.equal(got, want)
