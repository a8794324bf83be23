"""Runs the commands of docs/benchmarks.md, and writes the figures that they print into the page.

python benchmarks/renew.py DATA [SECTION ...]

A section is named by its anchor, such as time-to-accuracy, and ends at the next heading of any
level. Its commands are the code spans `[NAME=VALUE ...] python benchmarks/...`. Each row that they
print replaces its namesake in the table with the same header, and the paragraph that begins with
"Measured on" gets this machine.
"""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = Path("docs/benchmarks.md")
HEADING = re.compile(r"^(?=##+ )", re.MULTILINE)
COMMAND = re.compile(r"`((?:\w+=\S+\s+)*python\s+benchmarks/[^`]+)`")
TABLE = re.compile(r"^\|.*\n\| ---.*(?:\n\|.*)*", re.MULTILINE)
MACHINE = re.compile(r"^Measured on .*(?:\n.+)*", re.MULTILINE)
ZEN = {"23": "Zen 1 or 2", "25": "Zen 3 or 4", "26": "Zen 5"}  # a cloud's EPYCs share one name


class RenewalError(Exception):
    pass


def sections(page: str) -> dict[str, str]:
    """The text under each heading, with the heading, by its anchor."""
    parts = HEADING.split(page)[1:]
    titles = (part.partition("\n")[0].lstrip("# ").lower() for part in parts)
    anchors = (re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)
    return dict(zip(anchors, parts, strict=True))


def commands(section: str) -> list[list[str]]:
    return [shlex.split(command) for command in COMMAND.findall(section)]


def cells(row: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in row.strip().removesuffix("|").split("|")[1:])


def merged(table: str, printed: list[str]) -> str:
    """A row's label is as few leading cells as tell all the table's rows apart."""
    header, rule, *rows = table.splitlines()
    for width in range(1, len(cells(header)) + 1):
        places = {cells(row)[:width]: place for place, row in enumerate(rows)}
        if len(places) == len(rows):
            break
    for row in printed:
        place = places.pop(cells(row)[:width], None)
        if place is None or len(cells(row)) != len(cells(header)):
            raise RenewalError(f"This row has no place of its own under {header}:\n{row}")
        rows[place] = row
    return "\n".join([header, rule, *rows])


def filled(section: str, output: str) -> str:
    """The section with the rows of every table in `output`."""
    printed: dict[tuple[str, ...], list[str]] = {}
    for header, _, *rows in map(str.splitlines, TABLE.findall(output)):
        printed.setdefault(cells(header), []).extend(rows)
    for header, rows in printed.items():
        tables = [t for t in TABLE.findall(section) if cells(t.partition("\n")[0]) == header]
        if len(tables) != 1:
            raise RenewalError(f"The section needs one table with the header {' | '.join(header)}")
        section = section.replace(tables[0], merged(tables[0], rows))
    return section


def machine() -> str:
    import torch  # late, so that a mistake in the arguments is reported at once

    file = Path("/proc/cpuinfo")
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)", file.read_text() if file.exists() else "", re.M))
    name = cpu.get("model name") or platform.processor() or platform.machine()
    if "AMD" in name and cpu.get("cpu family") in ZEN:
        name += f" ({ZEN[cpu['cpu family']]})"
    name += f" with {torch.backends.cpu.get_cpu_capability()}"
    if "avx512_bf16" in cpu.get("flags", ""):
        name += " and bfloat16"
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{name}, {cores} core{'s' * (cores != 1)}{gpu}, torch {torch.__version__.split('+')[0]}"


def in_folder(word: str, data: Path) -> str:
    return re.sub(r"(?:^|(?<==))DATA(?=/|$)", lambda _: str(data), word)


def run(command: list[str], data: Path, root: Path) -> str:
    """What it prints, which is shown too, so that a table without a place is not lost."""
    print("$", shlex.join(command), flush=True)
    words = [sys.executable if word == "python" else in_folder(word, data) for word in command]
    output = ""
    with subprocess.Popen(["env", *words], cwd=root, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            output += line
    if process.returncode or not TABLE.search(output):
        problem = "failed" if process.returncode else "printed no table"
        raise RenewalError(f"`{shlex.join(command)}` {problem}.")
    return output


def renew(name: str, data: Path, root: Path) -> None:
    page = root / PAGE
    outputs = [run(command, data, root) for command in commands(sections(page.read_text())[name])]
    text = page.read_text()  # again, as it may have been edited while they ran
    old = sections(text)[name]
    new = MACHINE.sub(lambda _: f"Measured on {machine()}.", filled(old, "\n".join(outputs)))
    page.write_text(text.replace(old, new))


def check(chosen: dict[str, str], data: Path) -> None:
    """Finds beforehand what would otherwise stop the work hours later."""
    for name, section in chosen.items():
        if len(MACHINE.findall(section)) != 1:
            raise RenewalError(f'{name} needs one paragraph that begins with "Measured on".')
        for path in re.findall(r"\bDATA/([^\s'\"]+)", " ".join(COMMAND.findall(section))):
            if not (data / path).exists():
                raise RenewalError(f"{name} needs {data / path}. The top of {PAGE} describes it.")


def main(arguments: list[str], root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", metavar="DATA", help=f"the folder that the top of {PAGE} describes")
    parser.add_argument("sections", metavar="SECTION", nargs="*", help="all, by default")
    options = parser.parse_args(arguments)
    data = Path(options.data).expanduser().resolve()
    if not options.data or not data.is_dir():
        parser.error(f"DATA must be the folder that {PAGE} describes, not {options.data!r}.")
    known = {n: text for n, text in sections((root / PAGE).read_text()).items() if commands(text)}
    if unknown := [name for name in options.sections if name not in known]:
        parser.error(f"There is no section {unknown[0]} to renew. Choose from: {' '.join(known)}")
    chosen = {name: known[name] for name in options.sections or known}
    try:
        check(chosen, data)
    except RenewalError as error:
        parser.error(str(error))

    failures = []
    for name in chosen:
        try:
            renew(name, data, root)
        except RenewalError as error:  # the other sections are still worth their time
            failures.append(f"{name} was left as it was. {error}")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
