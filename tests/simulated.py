"""A simulated accelerator, so that a machine without one can test what happens on one.

Tensors keep their values and stay on the CPU, but their storage is marked, and Python sees them on
`cuda:0` or `mps:0`. The simulation refuses what the real device refuses, and counts what would
cost time there. It does not imitate autocast, streams or rounding.

In processes that gloo has joined (see `ranks.py`), the default group then acts as NCCL's: it takes
no CPU tensors. Each rank's collectives are listed, and ranks that differ raise instead of hanging.

    with SimulatedDevice() as gpu:
        loss = model.to(gpu.device)(batch.to(gpu.device))
        assert not gpu.costs.syncs
"""

import traceback
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from pytorch_lightning.accelerators import CUDAAccelerator, MPSAccelerator
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.simulated_group import simulated_group

ROOT = str(Path(__file__).parents[1])
CPU = torch.device("cpu")
MEMORY_BYTES = 16 * 10**9
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# The host has to wait for these, because their values or their shapes come from the device.
SYNCHRONISING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_check_errors"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
MAY_MIX = {"__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}


@dataclass
class Costs:
    """Each copy and synchronisation is listed by the line of the project that caused it."""

    operations: int = 0  # on the device, views apart
    bytes_sent: int = 0  # from host to device
    bytes_pinned: int = 0  # copied on the host, into pinned memory
    pageable_copies: list[str] = field(default_factory=list)
    syncs: list[str] = field(default_factory=list)
    collectives: list[str] = field(default_factory=list)  # by name and shape


class SimulatedDevice(TorchFunctionMode):
    """Inside this context, `kind` ("cuda" or "mps") exists for torch and for Lightning."""

    def __init__(self, kind="cuda"):
        self.device, self.costs = torch.device(kind, 0), Costs()
        self.on_device = False  # where the call in progress puts its results

    def take_costs(self):
        """The costs since the last call."""
        costs, self.costs = self.costs, Costs()
        return costs

    def __enter__(self):
        self._stack = ExitStack()
        group = [simulated_group(self)] if dist.is_initialized() else []
        for context in (*group, *self._stand_ins(), _Kernels(self)):
            self._stack.enter_context(context)
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._stack.__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if str(kwargs.get("device")) == "meta":  # where transformers first builds a model
            with self._placing(False):
                return function(*args, **kwargs)
        if handler := getattr(self, f"_on_{name.strip('_')}", None):
            return handler(function, *args, **kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        return self._call(function, *args, **kwargs)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cpu", f"is_{self.device.type}") and is_marked(tensor):
            return self.device if name == "device" else name != "is_cpu"
        return getter(tensor)

    def _call(self, function, *args, **kwargs):
        tensors = _tensors(args, kwargs)
        on_device = any(map(is_marked, tensors))
        on_host = any(not is_marked(tensor) and tensor.ndim > 0 for tensor in tensors)
        if on_device and on_host and function.__name__ not in MAY_MIX:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {function.__name__} got "
                f"{self.device} and cpu"
            )
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = torch.device(kwargs["device"]) != CPU, CPU
        if on_device and kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{self.device.type}' generator but found 'cpu'")
        with self._placing(on_device):
            return function(*args, **kwargs)

    def _move(self, tensor, to_device, non_blocking=False, **options):
        if to_device == is_marked(tensor):
            with self._placing(to_device):
                return tensor.to(**options)
        with self._placing(to_device):
            moved = tensor.to(**options | {"copy": True})
        self._count_copy(tensor, non_blocking)
        return moved

    def _count_copy(self, source, non_blocking):
        if non_blocking and self.device.type == "mps":
            raise RuntimeError("A non-blocking copy on MPS may read memory that has been freed")
        if not non_blocking or is_marked(source):
            self.costs.syncs.append(_line())
        if not is_marked(source):
            self.costs.bytes_sent += source.nbytes
            if not is_marked(source, "pinned"):
                self.costs.pageable_copies.append(_line())

    def _on_to(self, _, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        to_device = is_marked(tensor) if device is None else device != CPU
        if args and isinstance(args[0], Tensor):
            to_device = is_marked(args[0])
        options = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        return self._move(tensor, to_device, non_blocking, copy=copy, **options)

    def _on_type_as(self, function, tensor, other):
        return self._on_to(function, tensor, other)

    def _on_cpu(self, _, tensor):
        return self._move(tensor, False)

    def _on_cuda(self, _, tensor, device=None):
        return self._move(tensor, True)

    def _on_tensor(self, function, data, *args, device=None, **kwargs):
        tensor = self._call(function, data, *args, **kwargs)
        return tensor if device is None else self._on_to(function, tensor, device)

    _on_as_tensor = _on_tensor

    def _on_new_tensor(self, _, like, data, dtype=None):
        return self._move(torch.tensor(data, dtype=dtype or like.dtype), is_marked(like))

    def _on_copy(self, function, target, source, non_blocking=False):
        if is_marked(target) != is_marked(source):
            self._count_copy(source, non_blocking)
        return function(target, source)

    def _on_deepcopy(self, function, tensor, memo):
        copied = function(tensor, memo)
        return _mark(copied) if is_marked(tensor) else copied

    def _on_getitem(self, function, tensor, index, *value):
        if is_marked(tensor):  # torch sends indices by itself
            index = tuple(map(self._sent, index)) if type(index) is tuple else self._sent(index)
        if _tensors(value) and not _tensors(index):  # and a slice takes a value from anywhere
            value = [self._move(value[0], is_marked(tensor))]
        return self._call(function, tensor, index, *value)

    _on_setitem = _on_getitem

    def _sent(self, part):
        if isinstance(part, list) or (isinstance(part, Tensor) and part.ndim > 0):
            return self._move(torch.as_tensor(part), True)
        return part

    def _on_pin_memory(self, _, tensor):
        if is_marked(tensor) or self.device.type != "cuda":
            raise RuntimeError("Only CPU tensors can be pinned, and only for CUDA")
        if is_marked(tensor, "pinned"):
            return tensor
        self.costs.bytes_pinned += tensor.nbytes
        with self._placing(False):
            return _mark(tensor.clone(), "pinned")

    def _on_is_pinned(self, _, tensor):
        return is_marked(tensor, "pinned")

    def _on_tolist(self, _, tensor):
        return self._move(tensor, False).tolist()

    def _on_numpy(self, function, tensor, *args, force=False, **kwargs):
        if is_marked(tensor) and not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return function(self._move(tensor.detach() if force else tensor, False), *args, **kwargs)

    _on_array = _on_numpy

    @contextmanager
    def _placing(self, on_device):
        before, self.on_device = self.on_device, on_device
        try:
            yield
        finally:
            self.on_device = before

    def _stand_ins(self):
        run_backward = torch.autograd._engine_run_backward

        def watched_backward(*args, **kwargs):  # torch leaves the mode before it gets here
            TorchFunctionMode.__enter__(self)
            try:
                return run_backward(*args, **kwargs)
            finally:
                TorchFunctionMode.__exit__(self, None, None, None)

        def nothing(*_, **__):
            pass

        yield patch("torch.autograd._engine_run_backward", watched_backward)
        # Tensors are saved from inside a call, where they show their true device.
        yield patch.dict(checkpoint._allowed_determinism_checks_to_fns, default=Tensor.size)
        yield patch("contrastive.training.callbacks.memory.device_memory", lambda _: MEMORY_BYTES)
        yield patch.multiple(  # the device draws on the CPU's generator
            torch.get_device_module(self.device),
            get_rng_state=lambda device=None: torch.get_rng_state(),
            set_rng_state=lambda state, device=None: torch.set_rng_state(state),
            manual_seed=nothing,
        )
        yield patch.multiple(
            CUDAAccelerator if self.device.type == "cuda" else MPSAccelerator,
            is_available=staticmethod(lambda: True),
            auto_device_count=staticmethod(lambda: 1),
            parse_devices=staticmethod(lambda devices: [0]),
            setup_device=nothing,
            setup=nothing,
            teardown=nothing,
        )


class _Kernels(TorchDispatchMode):
    """Sees every kernel, those of the backward pass too: marks its results, and counts it."""

    def __init__(self, owner):
        super().__init__()
        self.owner = owner

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if torch.is_inference_mode_enabled() and kernel.has_kernel_for_dispatch_key(COMPOSITE):
                with self:  # in other modes, autograd has split these into their parts already
                    return kernel._op_dk(COMPOSITE, *args, **(kwargs or {}))
            result = kernel(*args, **(kwargs or {}))
            inputs, costs = _tensors(args, kwargs), self.owner.costs
            if self.owner.on_device and not kernel.is_view:
                name = kernel.overloadpacket.__name__
                known = {id(tensor.untyped_storage()) for tensor in inputs}
                for tensor in _tensors(result):
                    if id(tensor.untyped_storage()) not in known:
                        _mark(tensor)
                costs.operations += 1
                if _synchronises(name, args, kwargs or {}):
                    costs.syncs.append(_line())
                if self.owner.device.type == "mps":
                    _refuse_as_mps_does(name, args, result)
            return result


def is_marked(tensor, mark="on_device"):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), mark, False)


def _mark(tensor, mark="on_device"):
    setattr(tensor.untyped_storage(), mark, True)
    return tensor


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _synchronises(name, args, kwargs):
    if name in INDEXING:  # a mask has to be counted first, unless it only fills in a number
        fills = name != "index" and args[2].ndim == 0
        return not fills and any(index.dtype == torch.bool for index in _tensors(args[1]))
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in SYNCHRONISING and any(map(is_marked, _tensors(args)))


def _refuse_as_mps_does(name, args, result):
    if any(tensor.dtype == torch.float64 and tensor.ndim > 0 for tensor in _tensors(result)):
        raise TypeError("The MPS framework doesn't support float64")
    if name == "_adaptive_avg_pool2d":
        sides = zip(args[0].shape[-2:], args[1], strict=True)
        if any(given % wanted for given, wanted in sides):
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")


def _line():
    for frame, number in traceback.walk_stack(None):
        path = frame.f_code.co_filename
        if path.startswith(ROOT) and path != __file__ and "site-packages" not in path:
            return f"{Path(path).relative_to(ROOT)}:{number}"
