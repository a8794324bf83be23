"""`contrastive density`: a log density for every row of a file, least likely first."""

import dataclasses
import warnings
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
from torch import Tensor

from contrastive.cli.building.build import build
from contrastive.cli.job import Job
from contrastive.data.embeddings import Embeddings, read_embeddings
from contrastive.density import FitWarning, NCEDensity, page
from contrastive.density.space import as_rows, as_training_rows, check_width
from contrastive.errors import UserError
from contrastive.runs.outputs import SCORES_FILE, Output
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import Bar, say, warn
from contrastive.tracking import Dashboard

MODEL = "density.safetensors"


def run(job: Job) -> None:
    config = job.config
    if config.input is None:
        raise UserError("Nothing to score. Add input=FILE, from `contrastive embed` or a .npy.")
    collection = read_embeddings(str(config.input))
    rows = as_rows(np.array(collection.vectors))
    if config.model is None:
        check_width(as_training_rows(rows).shape[1])
        settings = {field.name: config.get(field.name) for field in dataclasses.fields(NCEDensity)}
        parts = {"energy": build(config.energy), "noise": build(config.density_noise)}
        density = NCEDensity(**settings | parts)
    else:
        saved = Path(str(config.model)).expanduser()
        density = NCEDensity.load(saved / MODEL if saved.is_dir() else saved)
        as_rows(rows, density.space_.columns)
        if config.check_encoder and collection.is_of_other_weights(density.digests_):
            raise UserError(
                f"{config.input} was encoded with other weights than the rows that {saved} was "
                "fitted to. Embed with the same checkpoint, or fit again. To score them "
                "regardless, set check_encoder=false."
            )

    with job.tracked() as (folder, dashboard):
        for stale in (folder.metrics, folder.report, folder.path / SCORES_FILE):
            stale.unlink(missing_ok=True)
        summary: dict[str, object] = {"kind": "density", "status": "running", "warnings": []}
        folder.write_summary(summary)
        try:
            if config.model is None:
                _fit(density, rows, folder, dashboard)
                density.digests_ = tuple(map(str, collection.digests))
            summary |= _record(job, density, collection, rows, folder, dashboard)
        except BaseException as error:
            summary |= {"status": "failed" if isinstance(error, Exception) else "stopped"}
            raise
        finally:
            folder.write_summary(summary)
            dashboard.summarise(summary)


def _fit(density: NCEDensity, rows: Tensor, folder: RunFolder, dashboard: Dashboard) -> None:
    def progress(record: dict[str, float]) -> None:
        step = int(record["step"])
        metrics = {f"density/{name}": value for name, value in record.items() if name != "step"}
        folder.append_metrics(step, metrics)
        dashboard.log(step, metrics)
        bar.update(step, f"held-out loss {record['held_out_loss']:.4f}")

    say(f"Fitting a density to {len(rows):,} rows of {rows.shape[1]:,} columns")
    with closing(Bar("Fitting", density.max_steps)) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # they are shown with the results
        density.fit(rows, progress=progress)


def _record(
    job: Job,
    density: NCEDensity,
    collection: Embeddings,
    rows: Tensor,
    folder: RunFolder,
    dashboard: Dashboard,
) -> dict[str, object]:
    """Write and show the results, and return their summary."""
    density.save(folder.path / MODEL)
    scores = density.score_samples(rows)
    names = collection.names if collection.ids is None else collection.ids
    names, order = names.astype(str), np.argsort(scores, kind="stable")
    is_numbered = collection.ids is None and all(name.isdecimal() for name in names)
    heading = "row" if is_numbered else "path"
    ranked = ((str(names[i]), scores[i].item()) for i in order)
    Output(folder.path / SCORES_FILE, "density").write_csv(
        chain([(heading, "log_density")], ranked)
    )

    steps = int(density.history_[-1]["step"]) if density.history_ else 0
    histogram = page.histogram(scores)
    picture = folder.write_picture("log_density", histogram)
    dashboard.picture(steps, "log_density", picture, shows_user_images=False)
    file = Path(str(job.config.input))
    html, cautions = page.render(file, collection, scores, density, histogram, job.command)
    Output(folder.report, "report").write(html)

    check = density.check_
    say(f"The model's total mass is {check.mass:.3f} +/- {check.mass_error:.3f}")
    say(
        f"On the rows held out of its fit, the mean log density is {check.log_likelihood:.2f} "
        f"nats, against {check.noise_log_likelihood:.2f} under the noise distribution alone"
    )
    say(f"The least likely {heading}s, each after its log density:")
    for name, score in ((str(names[i]), scores[i]) for i in order[:5]):
        say(f"{score:12.5g}  {ascii(name) if not name.isprintable() else name}")
    for caution in cautions:
        warn(caution)
    say(f"Scores: {folder.path / SCORES_FILE}\nModel:  {folder.path / MODEL}")
    say(f"Report: {folder.report}")
    return {
        "status": "finished",
        "rows": len(scores),
        "columns": density.space_.columns,
        "polar": bool(density.space_.polar),
        "steps": steps,
        "log_z": density.log_z_,
        **dataclasses.asdict(check),
        "warnings": cautions,
    }
