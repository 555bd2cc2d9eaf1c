"""A full disk that needs no privileges."""

from contextlib import contextmanager

import pytest


@contextmanager
def files_limited_to(size):
    """As on a full disk, a write that does not fit is cut short, and the next one fails."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
