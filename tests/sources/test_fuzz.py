"""A short run of the fuzzer. By itself it takes any number of rounds, and all oversized inputs."""

import sys

import pytest

from tests.sources.fuzz import FUZZERS, OVERSIZED

SLOW = {"quote", "endless junk", "long rows", "keys", "new keys", "list in JSON", "repeated text"}
SLOW |= {"number", "empty rows", "headers", "blank JSON", "junk JSON", "list in CSV", "late lists"}


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
def test_damaged_and_oversized_logs_are_right_or_refused(python):
    names = [name for name in FUZZERS | OVERSIZED if name not in SLOW]
    done = python("-m", "tests.sources.fuzz", "15", "0", *names, NUMBA_BOUNDSCHECK="1")
    assert int(done) == 15 * len(FUZZERS) + len(OVERSIZED) - len(SLOW)


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
def test_a_mark_that_is_both_live_and_ignored(python):
    assert int(python("-m", "tests.sources.fuzz", "1", "28", "checkpoint")) == 1
