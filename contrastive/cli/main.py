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
from contrastive.runtime.allocator import tune_allocator, without_collection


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
        tune_allocator()
        with without_collection():
            from contrastive.cli.resume.command import continue_run

        continue_run(Path(options.run), options.overrides, options.config_dir, options.trust)
    else:
        _configure_and_run(command, _Parser().parse_intermixed_args(rest), program)


def _configure_and_run(
    command: str, options: argparse.Namespace, program: Sequence[str] | None
) -> None:
    tune_allocator(for_training=command in ("train", "finetune"))  # before torch is loaded
    with without_collection():
        from contrastive.cli.config import running, sweep
        from contrastive.cli.config.configure import Configurator

    configurator = Configurator(
        command,
        program or ["contrastive", command],
        options.config_dir,
        options.config_path,
        options.config_name,
    )
    request = configurator, options.overrides, options.multirun
    if options.explain:
        print(running.explain(*request), end="")
    elif options.cfg:
        print(running.describe(*request, options.cfg, options.package), end="")
    elif options.multirun or sweep.asks_for_sweep(configurator, options.overrides):
        sweep.sweep(configurator, options.overrides)
    else:
        running.run(configurator, options.overrides)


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
        self.add_argument("--explain", action="store_true")
        # Hydra's habits. A run is the default, and --cfg always resolves the job's settings.
        self.add_argument("-r", "--run", action="store_true")
        self.add_argument("--resolve", action="store_true")
