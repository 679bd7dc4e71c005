import gc

import pytest


@pytest.fixture(autouse=True)
def _no_forced_collection(monkeypatch):
    """statsmodels collects garbage in each Holm correction, which with the test suite's heap takes a second."""
    monkeypatch.setattr(gc, "collect", lambda: 0)
