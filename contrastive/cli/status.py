"""How a command ends: an exit status, and a message in place of a traceback."""

import sys
from collections.abc import Callable

from contrastive.errors import UserError
from contrastive.runtime.signals import Stopped, on_stop_signal, stop_now


def exit_status(work: Callable[[], object]) -> int:
    """Do the work. A user's mistake or a stop signal ends it with a message, not a traceback."""
    try:
        with on_stop_signal(stop_now):
            work()
    except Stopped as stop:
        return stop.exit_code
    except (UserError, OSError) as error:
        print(f"Error: {message_of(error)}", file=sys.stderr)
        return 1
    return 0


def message_of(error: UserError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space."
    return str(error)
