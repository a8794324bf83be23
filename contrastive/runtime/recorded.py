"""Built-in parts as plain values, from which they are made again without a file's own code."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import torch

T = TypeVar("T")
CALL, PARTIAL, OWN = "_call_", "_partial_", "_own_"
BUILT_IN: dict[str, Any] = {
    f"torch.optim.{name}": found
    for name, found in vars(torch.optim).items()
    if isinstance(found, type) and issubclass(found, torch.optim.Optimizer)
}


def built_in(maker: T) -> T:
    """Let a checkpoint name this class: as a `partial` or, for a dataclass, as an instance."""
    BUILT_IN[maker.__name__] = maker  # type: ignore[attr-defined]
    return maker


class Recorded:
    """This package's subclasses are `built_in`, and remember their constructor's arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("contrastive."):
            built_in(cls).__init__ = _recording(cls.__init__)  # type: ignore[method-assign]


def describe(value: Any) -> Any:
    """Plain values. Anything that is not built in leaves only its name, under `OWN`."""
    if value is None or type(value) in (bool, str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, functools.partial) and not value.args and (name := _name(value.func)):
        return {PARTIAL: name, **describe(value.keywords)}
    if name := _name(value):
        return {PARTIAL: name}
    if name := _name(type(value)):
        if dataclasses.is_dataclass(value):
            given = (field.name for field in dataclasses.fields(value) if field.init)
            return {CALL: name, **{key: describe(getattr(value, key)) for key in given}}
        if "_arguments" in vars(value):
            return {CALL: name, **value._arguments}
    return {OWN: type(value).__name__}


def rebuild(described: Any) -> Any:
    """What `describe` described, which must be `is_built_in`."""
    if isinstance(described, list):
        return [rebuild(item) for item in described]
    if not isinstance(described, dict):
        return described
    given = {key: rebuild(item) for key, item in described.items() if key not in (CALL, PARTIAL)}
    if PARTIAL in described:
        return functools.partial(BUILT_IN[described[PARTIAL]], **given)
    return BUILT_IN[described[CALL]](**given) if CALL in described else given


def is_built_in(described: Any) -> bool:
    if isinstance(described, dict):
        names = [described[key] for key in (CALL, PARTIAL) if key in described]
        is_known = OWN not in described and all(name in BUILT_IN for name in names)
        return is_known and is_built_in(list(described.values()))
    return all(map(is_built_in, described)) if isinstance(described, list) else True


def _name(maker: Any) -> str | None:
    return next((name for name, known in BUILT_IN.items() if known is maker), None)


def _recording(init: Callable[..., None]) -> Any:
    signature = inspect.signature(init)

    @functools.wraps(init)
    def record(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        # With the defaults, which may change. The outermost constructor ends last, and so counts.
        (bound := signature.bind(self, *args, **kwargs)).apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            if (kind := signature.parameters[name].kind) is not inspect.Parameter.VAR_POSITIONAL:
                arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        vars(self)["_arguments"] = describe(arguments)

    return record
