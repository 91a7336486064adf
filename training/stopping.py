"""Ctrl-C and SIGTERM ask training to stop, so that it can end its step and save it."""

import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn, Self

from .ranks import gather, print_on_rank0


class StopSignals:
    """Within its block, these signals are only noted. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        """The signal that this rank has got, if any."""
        self.announce: Callable[[str], None] = lambda text: None
        """Tells the user that Ctrl-C was heard."""
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other thread may handle signals.
            for number in (signal.SIGINT, signal.SIGTERM):
                # A shell has its background jobs ignore Ctrl-C, which is meant for the job in the foreground.
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._previous_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def on_any_rank(self) -> bool:
        """Whether to stop. Every rank must call it, and all then know of a signal that one has got."""
        first = next(filter(None, gather(self.received)), None)
        if first:
            self.received = first
        return first is not None

    def exit(self, outcome: str) -> NoReturn:
        """End as the signal would have. `outcome` says what became of the work."""
        message = f"{outcome}; the same command goes on from there"
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt(message)
        print_on_rank0(f"Stopped by SIGTERM: {message}")
        sys.exit(128 + signal.SIGTERM)

    def _note(self, number: int, _frame: object) -> None:
        self.received = number
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, self._previous_handlers[signal.SIGINT])
            self.announce("Saving after this step (Ctrl-C again stops at once)")
