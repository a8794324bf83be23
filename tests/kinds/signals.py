"""Small sets of series and of sounds, with something to learn."""

import numpy as np
import soundfile

from tests.kinds.tables import COLOURS, write_csv

FORMATS = [("wav", 8_000, 1), ("flac", 22_050, 2), ("ogg", 16_000, 1), ("mp3", 44_100, 2)]


def wave(label, steps, random):
    """(2, steps). The class is the first channel's frequency, and the second has other units."""
    t = np.arange(steps) + random.uniform(0, 50)
    first = np.sin(t * 0.2 * 2.5**label) + 0.05 * random.normal(size=steps)
    return np.stack([first, 1000 + 50 * np.sin(t / 9)]).round(3)


def call(label, seconds, rate, pitch=200.0):
    """Harmonics below 3.5 kHz, whose pitch rises, stays or falls with the class."""
    t = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (t + (1 - label) * 0.3 * t**2 / seconds)
    return 0.2 * np.sin(np.pi * t / seconds) * sum(np.sin(k * phase) / k for k in range(1, 9))


def write_ts_folder(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for split, count in (("TRAIN", 24), ("TEST", 12)):
        lines = ["@univariate false", "@equalLength false", "@classLabel true -1 0 1", "@data"]
        for n in range(count):
            channels = (",".join(map(str, one)) for one in wave(n % 3, 30 + n, random))
            lines.append(":".join([*channels, str(n % 3 - 1)]))
        (folder / f"{folder.name}_{split}.ts").write_text("\n".join(lines))
    return folder


def write_recording(path, steps=1_800):
    """Each of five machines changes its state every 60 steps."""
    random, rows = np.random.default_rng(0), []
    for start in range(0, steps, 60):
        own = {"state": COLOURS[start // 60 % 3], "machine": f"m{5 * start // steps}"}
        for step, (x, y) in enumerate(wave(start // 60 % 3, 60, random).T, start):
            rows.append({"time": step / 4, "current": x, "pressure": y} | own)
    return write_csv(path, rows)


def write_signals(folder):
    """36 rows of 12 patients. The sounds are also in class folders, under clips/."""
    random, rows = np.random.default_rng(0), []
    for n in range(36):
        label, (ending, rate, channels) = n // 3 % 3, FORMATS[n % 4]
        path = f"clips/{COLOURS[label]}/{n}.{ending}"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        samples = call(label, 0.3 + n / 100, rate, 190 + n)
        soundfile.write(folder / path, np.stack([samples] * channels, axis=1), rate)
        row = {"name": f"r{n}", "audio": path, "series": wave(label, 20 + n, random).tolist()}
        row |= {"caption": f"{COLOURS[label]} {['cat', 'dog', 'bird'][n % 3]}"}
        rows.append(row | {"colour": COLOURS[label], "patient": f"p{n // 3}", "day": n})
    return write_csv(folder / "signals.csv", rows)
