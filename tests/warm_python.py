"""A stand-in for `python` that forks a server which has already imported torch and Lightning.

Those imports take several times as long as a tiny run. The fork gets the caller's arguments,
environment, folder, streams and signals, and its status is passed back. It joins its threads and
runs its exit handlers, but does not take its modules apart, which costs as much as the run.
Each rank has its own server, so that ranks differ in their hash seeds, as real ones do.

Only the standard library is imported here, because the stand-in runs this file.
"""

import atexit
import gc
import json
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

FRESH_PYTHON = sys.executable
PRELOADED = ("contrastive.cli.config.sweep", "contrastive.cli.commands.train", "matplotlib.figure")
MODULES = (
    *("contrastive", "contrastive.cli.launch", "tests.ranks"),
    *("torch.distributed.run", "submitit.core._submit"),
)
RANKS = ("0", "1")


@contextmanager
def warm_python():
    """The path of the stand-in, which hands anything but a script or MODULES to the real one."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))  # a socket's path must be short
        python = folder / "python"
        command = shlex.join([FRESH_PYTHON, "-IS", __file__, "ask", str(folder)])
        python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        python.chmod(0o700)
        for rank in RANKS:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(folder / rank))
                listener.listen()
                server = subprocess.Popen(
                    [FRESH_PYTHON, "-um", __name__, "serve", str(python), str(listener.fileno())],
                    cwd=Path(__file__).parents[1],
                    env=os.environ | {"LOCAL_RANK": rank},  # Lightning reads it when imported
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                )
            stack.enter_context(server)
            stack.callback(server.kill)
        yield str(python)


def ask(folder, *words):
    """Have a server run the words, and end as its fork does."""
    rank = os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0"))
    words = words[1:] if words[0] == "-u" else words  # the servers are unbuffered
    is_ours = words[1] in MODULES if words[0] == "-m" else words[0].endswith(".py")
    if not is_ours or rank not in RANKS:
        os.execv(FRESH_PYTHON, [FRESH_PYTHON, *sys.argv[3:]])
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as answers:
        server.connect(f"{folder}/{rank}")
        socket.send_fds(server, [b" "], [0, 1, 2])
        server.sendall(json.dumps([words, dict(os.environ), str(Path.cwd())]).encode() + b"\n")
        pid = int(answers.readline())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda number, _: send_signal(pid, number))
        status = int(answers.readline())
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(python, descriptor):
    """Fork for each caller, until the tests' process ends. Nothing is loaded before the first."""
    status = None
    atexit.register(lambda: leave(status))  # the first to be registered is the last to run
    with socket.socket(fileno=int(descriptor)) as listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            gc.disable()
            for name in PRELOADED:
                import_module(name)
            gc.freeze()  # or each fork's collections would copy the whole heap
            gc.enable()
            with listener.accept()[0] as caller:
                if os.fork() == 0:
                    order = fork_and_watch(caller)
                    break
        else:
            return
    sys.executable = python
    try:
        run(*order)
        sys.exit(0)
    except SystemExit as end:
        status = end.code
        raise


def leave(status):
    if isinstance(status, int):
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(status)


def fork_and_watch(caller):
    """Return the caller's order in a fork. This process stays to report how that one ends."""
    for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with caller.makefile() as lines:
        order = json.loads(lines.readline())
    if (pid := os.fork()) == 0:
        return order

    def end_with_caller():
        with suppress(OSError):
            caller.recv(1)
        send_signal(pid, signal.SIGKILL)

    try:
        threading.Thread(target=end_with_caller).start()
        caller.sendall(b"%d\n" % pid)
        caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(words, environment, folder):
    """Become what `python *words` would be."""
    os.setsid()  # some tests signal their whole group
    os.chdir(folder)
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = [
        folder if words[0] == "-m" else str(Path(words[0]).resolve().parent),
        *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)),
        *(path for path in sys.path[1:] if path not in inherited),
    ]
    import_module("numpy.random").seed()  # no two processes start with the same random numbers
    import_module("torch").seed()
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


def send_signal(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
