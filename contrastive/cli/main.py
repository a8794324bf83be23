"""The `contrastive` command. Heavy imports wait until a command is known to need them."""

import argparse
import difflib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from contrastive.cli.help import COMMANDS, help_text
from contrastive.cli.status import exit_status
from contrastive.errors import UserError


def main(arguments: Sequence[str] | None = None, program: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. `program` is how messages spell that command."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    return exit_status(lambda: _dispatch(words, program))


def _dispatch(words: list[str], program: Sequence[str] | None) -> None:
    command, *rest = words or ["--help"]
    if {"-h", "--help"} & {command, *rest}:
        print(help_text(command if command in COMMANDS else None))
    elif command not in COMMANDS:
        nearest = difflib.get_close_matches(command, COMMANDS, n=1)
        guess = f"Did you mean {nearest[0]}?" if nearest else f"Use one of {', '.join(COMMANDS)}."
        raise UserError(f"There is no command {command!r}. {guess}")
    elif command == "report":
        if len(folders := [word for word in rest if word != "--watch"]) != 1:
            raise UserError("Name one folder: contrastive report DIR [--watch]")
        from contrastive.reports.report import watch, write_report

        path = Path(folders[0]).expanduser()
        if "--watch" in rest:
            watch(path)
        print(f"Wrote {write_report(path)}")
    elif command == "resume":
        options = _ResumeParser().parse_intermixed_args(rest)
        from contrastive.cli.continuation import continue_run

        continue_run(Path(options.run), options.overrides, options.config_dir, options.trust)
    else:
        _configure_and_run(command, _Parser().parse_intermixed_args(rest), program)


def _configure_and_run(
    command: str, options: argparse.Namespace, program: Sequence[str] | None
) -> None:
    from contrastive.cli.config.configure import Configurator
    from contrastive.cli.config.hydra_run import asks_for_sweep, run_once
    from contrastive.cli.config.sweep import sweep

    configurator = Configurator(
        command,
        program or ["contrastive", command],
        options.config_dir,
        options.config_path,
        options.config_name,
    )
    if options.cfg:
        print(configurator.describe(options.overrides, options.cfg, options.package), end="")
    elif options.multirun or asks_for_sweep(configurator, options.overrides):
        sweep(configurator, options.overrides)
    else:
        run_once(configurator, options.overrides)


class _PlainParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Settings are written KEY=VALUE; see --help.")


class _ResumeParser(_PlainParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("run", metavar="RUN")
        self.add_argument("overrides", nargs="*", default=[])
        self.add_argument("-cd", "--config-dir")
        self.add_argument("--trust", action="store_true")


class _Parser(_PlainParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-cd", "--config-dir")
        self.add_argument("-cp", "--config-path")
        self.add_argument("-cn", "--config-name")
        self.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
        self.add_argument("-p", "--package")
        # Hydra's habits. A run is the default, and --cfg always resolves the job's settings.
        self.add_argument("-r", "--run", action="store_true")
        self.add_argument("--resolve", action="store_true")
