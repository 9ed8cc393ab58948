"""Dumps for MindSpore's cells. A compiled graph is seen from outside alone."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore import values
from otel_ascend.probe.numerics import framework, tensors
from otel_ascend.probe.numerics.framework import Reading, dtype_name, instances, tensors_in

if TYPE_CHECKING:
    from otel_ascend.probe.numerics.observer import Observer

mindspore: Any = sys.modules["mindspore"]
_api: Any = sys.modules[mindspore.jit.__module__]
_FLOATS = (mindspore.float16, mindspore.bfloat16, mindspore.float32, mindspore.float64)
_WRAPPED = ("network", "_network", "_backbone", "_loss_fn")


def _optimizer_types() -> tuple[type, ...]:
    newer = sys.modules.get("mindspore.experimental.optim.optimizer")
    return (mindspore.nn.Optimizer, *([newer.Optimizer] if newer else []))


def _graph_mode() -> bool:
    return bool(mindspore.context._get_mode() == mindspore.GRAPH_MODE)


class Framework(framework.Framework):
    tensor, module = mindspore.Tensor, mindspore.nn.Cell
    dumps_itself = True

    def hook(self, observer: Observer) -> None:
        def cell_call(original: Function) -> Function:
            def __call__(*args: Any, **kwargs: Any) -> Any:
                if isinstance(args[0], optimizers):
                    return original(*args, **kwargs)
                return observer.around(args[0], _graph_mode(), original, args, kwargs)

            return __call__

        def function_call(original: Function) -> Function:
            def __call__(*args: Any, **kwargs: Any) -> Any:
                owner = args[0].obj if isinstance(args[0].obj, self.module) else args[0].fn
                if isinstance(owner, optimizers) or owner.__module__.startswith("mindspore."):
                    return original(*args, **kwargs)
                return observer.around(owner, True, original, args, kwargs)

            return __call__

        def end_graph(original: Function) -> Function:
            def hook(executor: Any, obj: Any, output: Any, /, *args: Any, **kwargs: Any) -> Any:
                observer.differentiating(tensors_in(output, self.tensor)[:1])
                return original(executor, obj, output, *args, **kwargs)

            return hook

        def grad(original: Function) -> Function:
            def hook(*args: Any) -> Any:
                result = observer.backward(original, args, {})
                weights = tensors_in(args[3:4], self.tensor)
                gradients = tensors_in(result, self.tensor)
                for weight, gradient in zip(reversed(weights), reversed(gradients)):
                    observer.weight_gradient(weight, gradient)
                return result

            return hook

        def optimizer_call(original: Function) -> Function:
            def __call__(*args: Any, **kwargs: Any) -> Any:
                observer.conclude(before_update=True)
                return original(*args, **kwargs)

            return __call__

        optimizers = _optimizer_types()
        executor = getattr(_api, "_JitExecutor", None) or _api._MindsporeFunctionExecutor
        hooks.wrap(self.module, "__call__", cell_call)
        hooks.wrap(executor, "__call__", function_call)
        hooks.wrap(_api._PyNativeExecutor, "end_graph", end_graph)
        hooks.wrap(_api._PyNativeExecutor, "grad", grad)
        for kind in optimizers:
            hooks.wrap(kind, "__call__", optimizer_call)

    def can_look(self) -> bool:
        return values.on_host() and not _graph_mode()

    def is_scaling(self) -> bool:
        return values.is_scaling()

    def device(self) -> int | None:
        target = mindspore.get_context("device_target")
        return None if target == "CPU" else int(mindspore.get_context("device_id"))

    def wait(self) -> None:
        _api._pynative_executor.sync()

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        wraps = type(module).__module__.startswith("mindspore.")
        for name, child in vars(module).get("_cells", {}).items():
            if child is not None and not isinstance(child, _optimizer_types()):
                yield "" if wraps and name in _WRAPPED else name, child

    def weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        own = {} if isinstance(module, _optimizer_types()) else vars(module).get("_params", {})
        return [(name, weight) for name, weight in own.items() if weight is not None]

    def trained_weights(self) -> list[Any]:
        """None on a device, which MindSpore cannot read without waiting for it."""
        optimizers = instances(*_optimizer_types()) if values.on_host() else []
        return [weight for each in optimizers for weight in getattr(each, "parameters", ())]

    def detach(self, tensor: Any) -> Any:
        with mindspore._no_grad():
            return mindspore.ops.stop_gradient(tensor)

    def extremes(self, tensor: Any) -> tuple[Any, Any, Any] | None:
        if tensor.dtype not in _FLOATS or not tensor.size:
            return None
        with mindspore._no_grad():
            wide = tensor.float().reshape(-1)
            # On a CPU, MindSpore's `max` passes over NaN.
            high = wide.max().masked_fill(wide.isnan().any(), math.nan)
            return mindspore.ops.stop_gradient(tensor), wide.min(), high

    def read(self, scalars: list[Any], wait: bool) -> Reading:
        with mindspore._no_grad():
            numbers = mindspore.ops.stack(scalars).asnumpy().tolist() if scalars else []
        return lambda: numbers

    def fetch(self, tensor: Any) -> tensors.Tensor:
        with mindspore._no_grad():
            array = (tensor.float() if tensor.dtype == mindspore.bfloat16 else tensor).asnumpy()
        return tensors.of_array(sys.modules["numpy"], array, dtype_name(tensor.dtype))

    def edge(self, tensor: Any) -> Any:
        node = getattr(tensor, "_grad_node", None)
        return None if node is None or isinstance(tensor, mindspore.Parameter) else True

    def on_gradient(self, tensor: Any, take: Callable[[Any], None]) -> Any:
        def hook(gradient: Any) -> None:
            guarded(take)(gradient)

        return tensor.register_hook(hook)
