import time

import pytest


@pytest.fixture(autouse=True)
def set_time_zone(monkeypatch):
    """A function that sets the local time zone, which starts as UTC."""
    with monkeypatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        set_zone("UTC")
        yield set_zone
    time.tzset()
