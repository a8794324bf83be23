import gc
import os
import subprocess
import sys
from contextlib import ExitStack

os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    LIGHTLY_DID_VERSION_CHECK="True",  # or importing lightly asks its makers' server
    MLFLOW_DISABLE_TELEMETRY="true",
    OMP_NUM_THREADS="1",  # the tests run in parallel
)

import numpy as np
import pytest
import torch
from hypothesis import settings

from contrastive.evaluation import linear
from contrastive.reports import figures
from contrastive.runs.run_folder import RunFolder
from tests.warm_python import FRESH_PYTHON, warm_python

USUAL_DRAWS = linear.DRAWS
collect_ignore = ["gpu"]  # `make test-gpu` names that folder

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CONTRASTIVE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def quick_starts():
    from tests.config_cache import remember_parsing, skip_needless_work  # only workers pay for it

    with pytest.MonkeyPatch.context() as patch:
        remember_parsing(patch)
        skip_needless_work(patch)
        patch.setattr(sys, "executable", os.environ.get("WARM_PYTHON", sys.executable))
        patch.setattr(linear, "DRAWS", 2)  # of a few labels, for each of which a probe is fitted
        yield


@pytest.fixture
def every_draw(monkeypatch):
    """For a test of the value of a few-shot score: as many draws as users get."""
    monkeypatch.setattr(linear, "DRAWS", USUAL_DRAWS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.fixture
def png():
    return figures.views(np.zeros((1, 2, 4, 4, 3), np.uint8))


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip what starts a command or a process")


def pytest_configure(config):
    """The first process starts the servers of `warm_python`, and its workers share them."""
    can_fork = sys.platform == "linux" and not torch.cuda.is_available()
    if can_fork and not config.getoption("quick") and not hasattr(config, "workerinput"):
        config.add_cleanup((servers := ExitStack()).close)
        os.environ["WARM_PYTHON"] = servers.enter_context(warm_python())


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for the processes that they start."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the imported modules, which take it a second each time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """With --quick, a test or a fixture is skipped at the moment that it would start one."""
    if not item.config.getoption("quick") or item.get_closest_marker("smoke"):
        return (yield)
    popen = subprocess.Popen.__init__

    def skip(*_, **__):
        pytest.skip("starts a command or a process")

    def skip_python(process, words, *more, **options):
        is_python = sys.executable in words or FRESH_PYTHON in words
        (skip if is_python else popen)(process, words, *more, **options)

    if item.get_closest_marker("slow"):
        item.add_marker(pytest.mark.skip("slow"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrastive.cli.main._dispatch", skip)
        patch.setattr("multiprocessing.process.BaseProcess.start", skip)
        patch.setattr(subprocess.Popen, "__init__", skip_python)
        return (yield)
