"""What each of the usual tricks is worth to small_cnn's forward + backward on 256 images of 32 px.

python benchmarks/settings.py
"""

from collections.abc import Callable

import torch
from measuring import DEVICE, now, race

from contrastive.encoders import small_cnn
from contrastive.training.allocator import keep_freed_memory


def step(
    layout: torch.memory_format = torch.channels_last,
    bfloat16: bool = False,
    compiled: bool = False,
    threads: int = torch.get_num_threads(),
) -> Callable[[], None]:
    network = small_cnn(32).backbone.to(DEVICE, memory_format=layout)
    forward = torch.compile(network) if compiled else network
    images = torch.randn(256, 3, 32, 32).to(DEVICE, memory_format=layout)

    def work() -> None:
        torch.set_num_threads(threads)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=bfloat16):
            features = forward(images)
        features.square().mean().backward()

    return work


def main() -> None:
    before = race({"glibc's own allocator settings": step()}, rounds=15)
    keep_freed_memory()
    compiled, start = step(compiled=True), now()
    compiled()
    print(f"torch.compile took {now() - start:.0f} s to start")
    contenders = {
        "as shipped": step(),
        "channels first": step(torch.contiguous_format),
        "torch.compile": compiled,
        "one thread": step(threads=1),
    }
    seconds = race(contenders, rounds=15) | before | race({"bfloat16": step(bfloat16=True)}, 1)
    for name, time in seconds.items():
        print(f"{name:32} {1e3 * time:7.0f} ms  {time / seconds['as shipped']:.2f}x the time")


if __name__ == "__main__":
    main()
