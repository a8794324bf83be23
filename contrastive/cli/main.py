"""The `contrastive` command. Heavy imports wait until a command is known to need them."""

import argparse
import difflib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from contrastive.allocator import tune_allocator
from contrastive.cli.help import COMMANDS, help_text
from contrastive.errors import UserError
from contrastive.signals import Stopped, on_stop_signal, stop_now


def main(arguments: Sequence[str] | None = None, program: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. `program` is how messages spell that command."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    return exit_status(lambda: _dispatch(words, program))


def exit_status(work: Callable[[], object]) -> int:
    """Do the work. A user's mistake or a stop signal ends it with a message, not a traceback."""
    try:
        with on_stop_signal(stop_now):
            work()
    except Stopped as stop:
        return stop.exit_code
    except (UserError, OSError) as error:
        complain(error)
        return 1
    return 0


def complain(error: UserError | OSError) -> None:
    remedy = " Check the path, its permissions and the free space." * isinstance(error, OSError)
    print(f"Error: {error}{'.' if remedy else ''}{remedy}", file=sys.stderr)


def _dispatch(words: list[str], program: Sequence[str] | None) -> None:
    command, *rest = words or ["--help"]
    if {"-h", "--help"} & {command, *rest}:
        print(help_text(command if command in COMMANDS else None))
    elif command not in COMMANDS:
        nearest = difflib.get_close_matches(command, COMMANDS, n=1)
        guess = f"Did you mean {nearest[0]}?" if nearest else f"Use one of {', '.join(COMMANDS)}."
        raise UserError(f"There is no command {command!r}. {guess}")
    elif command == "report":
        if len(rest) != 1:
            raise UserError("Name one folder: contrastive report DIR")
        from contrastive.reports.report import write_report

        print(f"Wrote {write_report(Path(rest[0]).expanduser())}")
    else:
        options = _Parser().parse_intermixed_args(rest)
        tune_allocator()
        from contrastive.cli.configure import Configurator

        configurator = Configurator(
            command, program or ["contrastive", command], options.config_dir
        )
        if options.cfg:
            print(configurator.describe(options.overrides), end="")
        elif options.multirun:
            from contrastive.cli.sweep import sweep

            sweep(configurator, options.overrides)
        else:
            configurator.run(configurator.job(options.overrides))


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-cd", "--config-dir")
        self.add_argument("-c", "--cfg", choices=["job"])
        self.add_argument("--resolve", action="store_true")  # Hydra's habit; --cfg always resolves

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Settings are written KEY=VALUE; see --help.")
