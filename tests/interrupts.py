"""Ctrl-C at each place in turn."""

import inspect
import itertools
import signal
import sys
import weakref


def may_finalise(code):
    """Python drops a Ctrl-C that comes while it closes a generator or clears a weak reference."""
    return code.co_flags & inspect.CO_GENERATOR or code.co_filename == weakref.__file__


def interrupted_everywhere(act, step=1):
    """Yield after each run of `act`, with Ctrl-C some calls later each time, until it is done."""
    for target in itertools.count(0, step):
        places = itertools.count()

        def press(frame, event, _, target=target, places=places):
            counts = event in ("call", "c_return") and not may_finalise(frame.f_code)
            if counts and next(places) == target:
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(press)
            act()
            sys.setprofile(None)
        except KeyboardInterrupt:
            sys.setprofile(None)
            yield
        else:
            assert next(places) <= target, "a Ctrl-C was lost"
            return
