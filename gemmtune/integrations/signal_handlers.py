"""Python runs the application's signal handlers inside our code, and some raise, as for a timeout."""

import signal
import traceback


def reraise_from_handler(error: Exception) -> None:
    """Call before taking an error for a failure of ours, which the application must not get."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    # A handler may be a function, a method, a `partial` of one, or an object that can be called.
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    codes = {getattr(form, "__code__", None) for each in functions for form in (each, type(each).__call__)}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
