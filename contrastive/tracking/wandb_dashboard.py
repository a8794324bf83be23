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
from contrastive.runs.run_folder import RunFolder, plain
from contrastive.runtime.terminal import say, warn
from contrastive.tracking.dashboard import Dashboard, never_fatal

MODES = ("auto", "online", "offline", "disabled")
STEP = "trainer/step"
SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "finish_timeout": 120,
}


class Wandb(Dashboard):
    """Logs to wandb: online if you are logged in, and otherwise offline in the run's folder.

    `user_images=False` leaves out the figures that show your data, and `pictures=False` all
    figures. `artifact=True` stores the trained encoder as an artifact. A `mode` other than "auto"
    overrides WANDB_MODE.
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
        user_images: bool = True,
        artifact: bool = False,
    ) -> None:
        if mode not in MODES:
            raise UserError(f"logger.mode is {mode!r}. Choose one of: {', '.join(MODES)}.")
        self.project, self.entity, self.name, self.group = project, entity, name, group
        self.tags = [tags] if isinstance(tags, str) else [str(tag) for tag in tags]
        self.mode, self.pictures, self.user_images = mode, pictures, user_images
        self.wants_encoder = artifact
        self._run: Any = None

    @never_fatal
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
                name=str(self.name or folder.name),
                group=str(self.group or group or "") or None,
                job_type=job_type,
                tags=self.tags or None,
                id=run_id,
                resume="allow" if mode == "online" else None,
                reinit="create_new",
                dir=folder.path.absolute(),
                config=plain(config),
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
            files = folder.wandb / Path(self._run.dir).parent.name
            say(f"wandb is offline. To upload: wandb sync {shlex.quote(str(files))}")
        elif mode != "disabled":
            say(f"wandb: {self._run.url}")

    @never_fatal
    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        if self._run:
            self._run.log({**metrics, STEP: step})

    @never_fatal
    def picture(self, step: int, name: str, path: Path, shows_user_images: bool) -> None:
        if self._run and self.pictures and (self.user_images or not shows_user_images):
            import wandb

            self._run.log({f"pictures/{name}": wandb.Image(str(path)), STEP: step})

    @never_fatal
    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._run:  # the matrix can hold a million numbers, and has its picture
            self._run.summary.update(plain({k: v for k, v in summary.items() if k != "confusion"}))

    @never_fatal
    def encoder(self, path: Path) -> None:
        if self._run and self.wants_encoder and not self._run.disabled:
            import wandb

            # A copy beside the log, for a later `wandb sync`; wandb would put its own in ~.
            copy = shutil.copy(path, Path(self._run.dir).parent / path.name)
            artifact = wandb.Artifact(f"{path.stem}-{self._run.id}", type="model")
            artifact.add_file(str(copy), policy="immutable", skip_cache=True)
            self._run.log_artifact(artifact)

    @never_fatal
    def finish(self, exit_code: int) -> None:
        run, self._run = self._run, None
        try:
            if run:
                run.finish(exit_code=exit_code)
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
