import pytest

from checkrein.servers import retries


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "DELAYS", (0.001,) * len(retries.DELAYS))
