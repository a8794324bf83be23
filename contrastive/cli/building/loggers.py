"""The `logger` and `callbacks` settings: one object, a list of them, or a mapping of names."""

from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from contrastive.cli.building.build import build
from contrastive.errors import UserError, import_extra
from contrastive.tracking.dashboard import Dashboard, Dashboards


def build_all(node: Any, only: str | None = None) -> list[Any]:
    """Each object under `node`, or each whose `_target_` is `only`."""
    plain = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    return [build(one) for one in _with_targets(plain) if only in (None, one["_target_"])]


def make_loggers(
    node: Any, has_trainer: bool, run_name: str | None = None
) -> tuple[Dashboards, list[Any]]:
    """One dashboard that stands for all the loggers, and the Lightning loggers among them."""
    if "MLFlowLogger" in str(node):
        import_extra("mlflow", "mlflow")
    built = build_all(node)
    dashboards = [one for one in built if isinstance(one, Dashboard)]
    if loggers := [one for one in built if not isinstance(one, Dashboard)]:
        from pytorch_lightning.loggers import Logger

        from contrastive.tracking.loggers import LoggerDashboard

        if wrong := [type(one).__name__ for one in loggers if not isinstance(one, Logger)]:
            raise UserError(f"logger must build Lightning loggers or Dashboards, not a {wrong[0]}.")
        dashboards += [LoggerDashboard(logger, curves=not has_trainer) for logger in loggers]
    return Dashboards(dashboards, run_name), loggers


def _with_targets(node: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(node, Mapping) and "_target_" in node:
        yield node
    elif isinstance(node, Mapping | list):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _with_targets(child)
    elif node is not None and node is not False:
        raise UserError(f"{node!r} is under logger or callbacks, but has no _target_. Give it one.")
