"""Servers and programs that a machine may lack."""

import os
import time

import pytest


def need(found, reason):
    """Skip without it; but where BETATRAIL_TEST_ALL is set, as in CI, a skip is a failure."""
    if not found:
        (pytest.fail if os.environ.get("BETATRAIL_TEST_ALL") else pytest.skip)(reason)
    return found


def eventually(check, seconds=60):
    """The first true value of `check`. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return value
