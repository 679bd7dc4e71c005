import os
import signal

import pytest
from hypothesis import settings

from nars_agent import ona, reasoner

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell starts background jobs with Ctrl-C ignored, and the tests that send one need it heard, in children too.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="Store what the golden runs give now.")


@pytest.fixture
def no_report(monkeypatch):
    """The page and its figures take seconds."""
    monkeypatch.setattr("berry_gym.benchmark.report.Report.write", lambda report: None)


@pytest.fixture(scope="session")
def _idle_shells():
    shells = []
    yield shells
    for shell in shells:
        ona.Ona.close(shell)


@pytest.fixture
def shared_ona(_idle_shells, monkeypatch):
    """The real binary, reset and used again, since a process takes seconds to start.

    ONA's `*reset` keeps a count that steers its attention. A test of exact actions needs a process of its own.
    """
    lent = []

    class Lent(ona.Ona):
        def close(self):
            if self in lent:
                lent.remove(self)
                _idle_shells.append(self)

        def _fail(self, what, heard):
            ona.Ona.close(self)
            super()._fail(what, heard)

    def lend(transcript=None):
        if transcript:
            return ona.Ona(transcript)
        _idle_shells[:] = [shell for shell in _idle_shells if shell.alive]
        shell = _idle_shells.pop() if _idle_shells else Lent()
        shell.__class__ = Lent
        shell.exchange("*reset\n", timeout=30)
        lent.append(shell)
        return shell

    lend.reusable = lend
    monkeypatch.setattr(reasoner, "Ona", lend)
    yield lend
    _idle_shells.extend(lent)
