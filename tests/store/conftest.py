import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tmpfs_directory():
    """A directory in memory if possible, because these tests commit often and each commit calls fsync."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as directory:
        yield directory


@pytest.fixture
def tmp_path(tmpfs_directory):
    with tempfile.TemporaryDirectory(dir=tmpfs_directory) as directory:
        yield Path(directory).resolve()
