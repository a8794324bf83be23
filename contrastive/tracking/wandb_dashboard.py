"""Weights & Biases, without its prompts, waits and chatter."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from contrastive.errors import UserError
from contrastive.runs.run_folder import RunFolder
from contrastive.runtime.terminal import say, warn
from contrastive.tracking.dashboard import Cell, Dashboard

MODES = ("auto", "online", "offline", "disabled")
STEP = "trainer/step"
# Left to itself, wandb uploads the command line, the terminal's output, paths and the host's name.
NO_METADATA: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "program": "contrastive",
    "save_code": False,
    "x_disable_meta": True,
    "x_save_requirements": False,
}
SETTINGS: dict[str, Any] = {
    **NO_METADATA,
    "silent": True,
    "finish_timeout": 120,
    "finish_timeout_raises": True,
}


class Wandb(Dashboard):
    """Logs to wandb: online if you are logged in, and otherwise offline in the run's folder.

    `user_images=True` adds the figures that show your items or class names, and `pictures=False`
    leaves out all figures. `artifact=True` stores the trained encoder as an artifact. A `mode`
    other than "auto" overrides WANDB_MODE.
    """

    _open: ClassVar[set["Wandb"]] = set()  # these share wandb's one helper process

    def __init__(
        self,
        project: str = "contrastive",
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] = (),
        mode: str = "auto",
        pictures: bool = True,
        user_images: bool = False,
        artifact: bool = False,
    ) -> None:
        if mode not in MODES:
            raise UserError(f"logger.mode is {mode!r}. Choose one of: {', '.join(MODES)}.")
        self.project, self.entity, self.name, self.group = project, entity, name, group
        self.tags = [tags] if isinstance(tags, str) else [str(tag) for tag in tags]
        self.mode, self.pictures, self.user_images = mode, pictures, user_images
        self.wants_encoder = artifact
        self._run: Any = None

    def start(
        self,
        folder: RunFolder,
        config: Mapping[str, Any],
        run_id: str,
        group: str | None = None,
        job_type: str = "train",
    ) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # offline means offline
        import wandb

        def begin(mode: Any) -> Any:
            return wandb.init(
                project=str(self.project),
                entity=self.entity,
                name=str(self.name or self.run_name or folder.name),
                group=str(self.group or group or "") or None,
                job_type=job_type,
                tags=self.tags or None,
                id=run_id,
                resume="allow",  # offline too, or `wandb sync` would not append
                reinit="create_new",
                dir=folder.path.absolute(),
                config=dict(config),
                settings=wandb.Settings(**SETTINGS),
                mode=mode,
            )

        folder.wandb.mkdir(parents=True, exist_ok=True)
        self._open.add(self)
        mode = self._choose_mode(_quiet_session().settings)
        try:
            self._run = begin(mode)
        except Exception as error:
            if mode != "online":
                raise
            warn(f"wandb could not start online, so it logs offline ({error})")
            if self._open == {self}:  # its helper may still be trying
                _end_session()
                _quiet_session()
            self._run = begin(mode := "offline")
        # wandb's own step starts again when an offline run resumes.
        self._run.define_metric(STEP, hidden=True)
        self._run.define_metric("*", step_metric=STEP)
        if mode == "offline":
            parts = sorted(folder.wandb.glob(f"offline-run-*-{run_id}*"))  # one for each resume
            say(f"wandb is offline. To upload: {_sync_command(*parts)}")
        elif mode != "disabled":
            say(f"wandb: {self._run.url}")

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._run:
            self._run.log({**metrics, STEP: step})

    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if self._run and self.pictures:
            import wandb

            self._run.log({f"pictures/{name}": wandb.Image(str(path)), STEP: step})

    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._run:
            self._run.summary.update(dict(summary))

    def table(self, name: str, rows: Sequence[Sequence[Cell]]) -> None:
        if self._run and not self._run.disabled:
            import wandb

            table = wandb.Table(
                columns=list(map(str, rows[0])), data=[list(row) for row in rows[1:]]
            )
            # As a file of the run. Unbound, it would also be an artifact that is staged in ~.
            table.bind_to_run(self._run, name, "summary")
            self._run.summary[name] = table

    def encoder(self, path: Path) -> None:
        if self._run and not self._run.disabled:
            import wandb

            # A copy beside the log, for a later `wandb sync`; wandb would put its own in ~.
            copy = shutil.copy(path, Path(self._run.dir).parent / path.name)
            artifact = wandb.Artifact(f"{path.stem}-{self._run.id}", type="model")
            artifact.add_file(str(copy), policy="immutable", skip_cache=True)
            self._run.log_artifact(artifact)

    def finish(self, exit_code: int) -> None:
        run, self._run = self._run, None
        try:
            if run:
                files = Path(run.dir).parent
                run.finish(exit_code=exit_code)
        except TimeoutError:
            command = _sync_command("--include-online", files)
            warn(f"wandb's server did not take the whole run. To upload: {command}")
        finally:
            was_last = self._open == {self}
            self._open.discard(self)
            if was_last:
                _end_session()

    def _choose_mode(self, settings: Any) -> str:
        mode = settings.mode if self.mode == "auto" else self.mode
        if mode == "disabled":
            return mode
        if mode in ("offline", "dryrun"):
            return "offline"
        if _logged_in(settings):
            return "online"
        if "online" in (self.mode, os.environ.get("WANDB_MODE")):
            warn("You are not logged in to wandb, so it logs offline. To log in: wandb login")
        return "offline"


def _sync_command(*arguments: object) -> str:
    return shlex.join(["wandb", "sync", *map(str, arguments)])


def _quiet_session() -> Any:
    """Start wandb's helper process, and take back the hooks that come with it."""
    import wandb

    hooks = sys.exit, sys.excepthook
    try:
        return wandb.setup(wandb.Settings(**SETTINGS))
    finally:
        sys.exit, sys.excepthook = hooks


def _end_session() -> None:
    import wandb

    if wandb.run is None:  # or the user's own run would end too
        with suppress(SystemExit):  # which is how wandb reports that its helper died
            wandb.teardown()


def _logged_in(settings: Any) -> bool:
    """Look in the environment and netrc only: `wandb.login()` may prompt or use the network."""
    from wandb.errors import AuthenticationError
    from wandb.sdk.lib.wbauth import read_netrc_auth

    if settings.api_key or settings.identity_token_file:
        return True
    try:
        return read_netrc_auth(host=settings.base_url) is not None
    except AuthenticationError:
        return False
