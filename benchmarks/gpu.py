"""Speed and memory on one GPU, beside lightly's: the loss alone, then whole training steps.

python benchmarks/gpu.py [--compile]

Both libraries train the same ResNet and projector with AdamW, in the same precision, on two SimCLR
views of made-up JPEG files. lightly gets a loader worker for each core.
"""

import gc
import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import losses
import torch
from measuring import DEVICE, UNWATCHED, now, race, train, write_photo
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from contrastive.encoders import MLP, from_torchvision
from contrastive.precision import has_native_bfloat16
from contrastive.runtime.cluster import cores_for_each_process

WARM_UP, STEPS = 16, 48
FILES, DISTINCT_FILES = 4096, 32


@dataclass
class Case:
    network: str
    size: int
    batch: int
    file_size: tuple[int, int]


CASES = [Case("resnet18", 32, 512, (64, 64)), Case("resnet50", 224, 256, (500, 375))]


class Stopwatch(Callback):
    times: list[float] = []  # noqa: RUF012

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step in (WARM_UP, WARM_UP + STEPS):
            self.times.append(now())


def ours(case: Case, folder: Path, *overrides: str) -> float:
    """Seconds for `STEPS` steps, with logging as in any run."""
    settings = (
        *("data=folder", f"data.root={folder}", f"data.image_size={case.size}"),
        *(f"encoder={case.network}", f"batch_size={case.batch}", "augment=simclr"),
        f"trainer.max_steps={WARM_UP + STEPS + 1}",
        f"+trainer.callbacks=[{{_target_:{__name__}.Stopwatch}}]",
        *UNWATCHED,
        *overrides,
    )
    try:
        with redirect_stderr(io.StringIO()) as said:
            train(*settings)
    except SystemExit:  # the command has turned its error into a message
        if "out of memory" in said.getvalue():
            raise torch.OutOfMemoryError from None
        print(said.getvalue(), file=sys.stderr)
        raise
    return Stopwatch.times[-1] - Stopwatch.times[-2]


def plain_loop(case: Case, batches: Iterable[list[Tensor]]) -> float:
    """Seconds for `STEPS` steps of the loop that lightly's examples use, in mixed precision."""
    from lightly.loss import NTXentLoss

    encoder = from_torchvision(case.size, case.network, stem="auto")
    width = encoder.features(encoder.blank(2)).shape[1]
    network = nn.Sequential(encoder.backbone, MLP(width, [256], 64))
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer, loss = torch.optim.AdamW(network.parameters(), fused=True), NTXentLoss(0.2)
    dtype, times = torch.bfloat16 if has_native_bfloat16(DEVICE) else torch.float16, []
    for step, views in enumerate(batches, 1):
        inputs = [view.to(DEVICE, non_blocking=True) for view in views]
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype):
            z = [network(view.contiguous(memory_format=torch.channels_last)) for view in inputs]
            value = loss(*z)
        value.backward()
        optimizer.step()
        if step in (WARM_UP, WARM_UP + STEPS):
            times.append(now())
    return times[1] - times[0]


def lightly(case: Case, folder: Path) -> float:
    from lightly.data import LightlyDataset
    from lightly.transforms import SimCLRTransform

    dataset = LightlyDataset(str(folder), transform=SimCLRTransform(case.size))
    sampler = RandomSampler(dataset, num_samples=case.batch * (WARM_UP + STEPS))
    loader = DataLoader(
        dataset, case.batch, sampler=sampler, num_workers=cores_for_each_process(), pin_memory=True
    )
    return plain_loop(case, (views for views, *_ in loader))


def without_data(case: Case) -> float:
    views = torch.randn(2, case.batch, 3, case.size, case.size, device=DEVICE)
    return plain_loop(case, repeat(list(views), WARM_UP + STEPS))


def with_peak(work: Callable[[], Any]) -> tuple[Any, float]:
    """Its result, and the most bytes that it added on the GPU."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return work(), torch.cuda.max_memory_allocated() - before


def compare_losses() -> None:
    print(f"Loss, forward + backward, width {losses.WIDTH}")
    for pairs in (256, 4096, 16384):
        fits = 70 * pairs**2 < torch.cuda.mem_get_info()[0]  # lightly keeps whole matrices
        steps = {name: losses.step(name, pairs) for name in losses.NAMES[0 if fits else 1 :]}
        for name, seconds in race(steps, rounds=15).items():
            megabytes = with_peak(steps[name])[1] / 1e6
            print(f"  {pairs:6,} pairs  {name:8} {1e3 * seconds:7.2f} ms {megabytes:7,.0f} MB")


def compare_training(case: Case, folder: Path) -> None:
    folder.mkdir()
    for number in range(FILES):
        if number < DISTINCT_FILES:
            write_photo(folder / f"{number}.jpg", *case.file_size, number)
        else:
            os.link(folder / f"{number % DISTINCT_FILES}.jpg", folder / f"{number}.jpg")
    contenders = {
        "ours": lambda: ours(case, folder),
        "ours, data.cache=none": lambda: ours(case, folder, "data.cache=none"),
        "lightly": lambda: lightly(case, folder),
        "lightly's loop, no data": lambda: without_data(case),
    }
    if "--compile" in sys.argv:
        contenders["ours, compile=true"] = lambda: ours(case, folder, "compile=true")
    print(f"{case.network}, {case.size} px, batches of {case.batch}")
    for name, work in contenders.items():
        try:
            seconds, peak = with_peak(work)
            print(f"  {name:24} {case.batch * STEPS / seconds:7,.0f} images/s {peak / 1e9:5.1f} GB")
        except torch.OutOfMemoryError:
            print(f"  {name:24} out of memory")


if __name__ == "__main__":
    if DEVICE.type != "cuda":
        raise SystemExit("This benchmark needs a CUDA GPU, and torch finds none here.")
    gpu, cores = torch.cuda.get_device_name(), cores_for_each_process()
    print(f"{gpu}, {cores} cores, torch {torch.__version__}")
    compare_losses()
    with TemporaryDirectory() as scratch:
        os.environ["CONTRASTIVE_CACHE"] = str(Path(scratch, "cache"))
        for case in CASES:
            compare_training(case, Path(scratch, case.network))
