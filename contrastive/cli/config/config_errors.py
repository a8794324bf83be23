"""Hydra's errors in a few words, with the setting that the user probably meant."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from contrastive.cli.config.overrides import key_of, leaves
from contrastive.errors import UserError
from contrastive.runtime.terminal import warn

SYNONYMS = {
    "learning_rate": "lr",
    "max_epochs": "epochs",
    "num_workers": "workers",
    "gpus": "devices",
}
LISTING = "`--cfg job` lists all the settings"


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        options = [option for option in error.options or [] if not option.startswith("_")]
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        remedy = f"Choose from {', '.join(options)}." if options else "See --help."
        if group in ("hydra/launcher", "hydra/sweeper"):
            plugin = f"hydra-{option.partition('_')[0]}-{group.removeprefix('hydra/')}"
            remedy += f" Others are plugins, as in: pip install {plugin}"
        raise UserError(f"There is no {group or 'config'} named {option!r}. {remedy}") from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot parse {error.override}. Write KEY=VALUE, with special characters in quotes."
        ) from error
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} needs a value. Add {error.full_key}=...") from error
    except (HydraException, OmegaConfBaseException) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = "Add -m to sweep over the values" if "Ambiguous value" in reason else LISTING
        raise UserError(f"{reason}. {remedy}.") from error


def unknown_key(key: str, config: DictConfig) -> UserError:
    if key in ("data.query", "data.key"):
        return UserError(f"{key} names a column of a table of pairs. Use it with data=pairs.")
    if key in ("data.input", "data.positives", "data.within"):
        return UserError(f"{key} is about the columns of a table. Use it with data=table.")
    settings: Any = OmegaConf.to_container(config)
    if meant := near_keys(key, settings):
        return UserError(f"There is no setting {key!r}. Did you mean {' or '.join(meant)}?")
    return UserError(f"There is no setting {key!r}. {LISTING}; a new one needs a + before it.")


def warn_of_near_misses(overrides: Sequence[str], settings: Mapping[str, Any]) -> None:
    """`+lr=0.1` is valid, but changes nothing unless an interpolation reads it."""
    for key in (key_of(text) for text in overrides if text.startswith("+")):
        others = {name: value for name, value in settings.items() if name != key}
        is_plain = "." not in key and not isinstance(settings.get(key, {}), Mapping)
        if is_plain and f"${{{key}}}" not in str(others) and (meant := near_keys(key, others)):
            warn(f"Nothing reads the new setting {key!r}. Did you mean {' or '.join(meant)}?")


def near_keys(key: str, settings: Mapping[str, Any]) -> list[str]:
    """Settings that end as `key` does, or else the one that is spelled most like it."""
    known = [name for name, _ in leaves(settings) if not name.startswith(("hydra.", "recipe."))]
    last = key.rpartition(".")[2].lower().replace("-", "_")
    last = SYNONYMS.get(last, last)
    if last in known:
        return [last]
    same = [name for name in known if name.endswith(f".{last}") and name.count(".") == 1]
    return same[:3] or difflib.get_close_matches(key, known, n=1, cutoff=0.85)
