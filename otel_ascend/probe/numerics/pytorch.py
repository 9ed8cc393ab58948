"""Dumps for PyTorch. Modules carry no hooks of ours, so they copy, pickle and compile as before."""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import failed
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.numerics import framework, tensors
from otel_ascend.probe.numerics.framework import Reading, dtype_name, tensors_in
from otel_ascend.probe.pytorch import compiler, roles, values
from otel_ascend.probe.pytorch.compiler import compiling, torch

if TYPE_CHECKING:
    from otel_ascend.probe.numerics.observer import Observer

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))
_WRAPPED = ("_orig_mod", "_export_root", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = ("DataParallel", "DeepSpeedEngine", "Float16Module")  # which call it `module`
_KINDS = {"float": "f", "int": "i", "uint": "u", "complex": "c", "bool": "b"}
# Autograd nodes that only pass a gradient on.
_PASSING = (
    *("AddBackward", "AliasBackward", "AsStrided", "CatBackward", "CloneBackward", "Permute"),
    *("Reshape", "SelectBackward", "SliceBackward", "Split", "Squeeze", "StackBackward"),
    *("TBackward", "Transpose", "Unbind", "UnsafeView", "Unsqueeze", "ViewBackward"),
)
_unseen = torch._C._DisableTorchDispatch  # by the job's modes, which count or replay operators
_transformed = torch._C._functorch.peek_interpreter_stack
_traced = torch._C._get_tracing_state
_frames = torch._C._dynamo.eval_frame
_in_compiled_call = getattr(_frames, "get_eval_frame_callback", bool)


def _accelerator() -> Any:
    backends = (getattr(torch, name, None) for name in ("npu", "cuda"))
    return next((each for each in backends if each and each.is_initialized()), None)


class Framework(framework.Framework):
    tensor, module = torch.Tensor, torch.nn.Module

    def __init__(self) -> None:
        self._handle: Any = None

    def hook(self, observer: Observer) -> None:
        def module_call(original: Function) -> Function:
            def _call_impl(*args: Any, **kwargs: Any) -> Any:
                if compiling() or _in_compiled_call() or _transformed() or _traced():
                    return original(*args, **kwargs)
                whole = "_orig_mod" in args[0]._modules
                return observer.around(args[0], whole, original, args, kwargs)

            return _call_impl

        def compile_in_place(original: Function) -> Function:
            def compile(module: Any, *args: Any, **kwargs: Any) -> None:
                original(module, *args, **kwargs)
                inner = module._compiled_call_impl

                def run(_: Any, *args: Any, **kwargs: Any) -> Any:
                    return inner(*args, **kwargs)

                def call(*args: Any, **kwargs: Any) -> Any:
                    if compiling() or _in_compiled_call():
                        return inner(*args, **kwargs)
                    return observer.around(module, True, run, (module, *args), kwargs)

                hooks.announce(call)
                module._compiled_call_impl = call

            return compile

        def backward_call(original: Function) -> Function:
            def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
                if compiling():
                    return original(tensors, *args, **kwargs)
                # A graph that keeps its buffers is too large for us to keep too.
                keeps = any(x is True for x in (*args[1:3], *kwargs.values()))
                roots = tensors_in(tensors, torch.Tensor)
                observer.differentiating(roots, [] if keeps else [x.grad_fn for x in roots])
                return observer.backward(original, (tensors, *args), kwargs)

            return backward

        def updating(*_: Any) -> None:
            if not compiling():
                observer.conclude(before_update=True)

        package = __name__.rpartition(".")[0]
        compiler.hide(*(m for name, m in list(sys.modules.items()) if name.startswith(package)))
        compiler.transparent(type(observer).around)
        compiler.transparent(type(observer).backward)
        compiler.skip(updating.__code__, callees=True)
        original = self.module._call_impl
        hooks.wrap(self.module, "_call_impl", module_call)
        # Dynamo goes straight to `forward` where this is the function that it saw at its import.
        hooks.rebind("unpatched_nn_module_call_impl", original, vars(self.module)["_call_impl"])
        hooks.wrap(self.module, "compile", compile_in_place)
        hooks.wrap(torch.autograd, "backward", backward_call)
        self._handle = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(
            updating
        )

    def unhook(self) -> None:
        self._handle.remove()

    def can_look(self) -> bool:
        compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)
        return not compiled

    def is_scaling(self) -> bool:
        return values.is_scaling()

    def device(self) -> int | None:
        backend = _accelerator()
        return int(backend.current_device()) if backend else None

    def wait(self) -> None:
        if (backend := _accelerator()) and not _capturing(backend):
            backend.current_stream().synchronize()

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        parallel = type(module).__name__.endswith(_PARALLEL)
        for name, child in vars(module).get("_modules", {}).items():
            if child is not None:
                yield "" if name in _WRAPPED or (parallel and name == "module") else name, child

    def weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        own = vars(module).get("_parameters", {})
        return [(name, weight) for name, weight in own.items() if weight is not None]

    def trained_weights(self) -> list[Any]:
        groups = (group for each in roles.optimizers for group in getattr(each, "param_groups", ()))
        return [weight for group in groups for weight in group["params"]]

    def hookable_weights(self, module: Any, whole: bool) -> Iterable[Any]:
        weights = module.parameters() if whole else module._parameters.values()
        return [x for x in weights if type(x) in _PLAIN and x.requires_grad] if weights else ()

    def detach(self, tensor: Any) -> Any:
        if type(tensor) not in _PLAIN:  # Of a sharded tensor we take this rank's part.
            tensor = getattr(tensor, "_local_tensor", None)
            if type(tensor) not in _PLAIN:
                return None
        if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested:
            return None
        if not tensor.is_cpu and _capturing(getattr(torch, tensor.device.type, None)):
            return None
        return tensor.detach()

    def extremes(self, tensor: Any) -> tuple[Any, Any, Any] | None:
        if tensor.dtype not in _FLOATS:
            return None
        with _unseen():
            plain = self.detach(tensor)
            if plain is None or not plain.numel():
                return None
            if plain.is_contiguous():
                return (plain, *plain.aminmax())
            return plain, plain.amin(), plain.amax()  # where `aminmax` would make a copy

    def read(self, scalars: list[Any], wait: bool) -> Reading:
        groups = defaultdict(list)
        for place, scalar in enumerate(scalars):
            groups[scalar.device].append(place)
        copies: list[tuple[Any, ...]] = []
        with _unseen():
            for places in groups.values():
                joined = torch.stack([scalars[place] for place in places])
                direct = wait or joined.is_cpu
                copies.append((places, *((joined, None) if direct else values.copy_out(joined))))

        def reading() -> list[float] | None:
            if any(done and not done.query() for _, _, done in copies):
                return None
            numbers = [0.0] * len(scalars)
            for places, host, _ in copies:
                for place, number in zip(places, host.tolist()):
                    numbers[place] = number
            return numbers

        return reading

    def fetch(self, tensor: Any) -> tensors.Tensor:
        name = dtype_name(tensor.dtype)
        with _unseen():
            host = tensor.cpu().resolve_conj().resolve_neg()
            if (kind := _KINDS.get(name.rstrip("0123456789"))) is None:  # NumPy lacks it
                host, kind = host.dequantize() if host.is_quantized else host.float(), "f"
            flat = host.contiguous().view(-1)
            found = {} if kind == "c" else tensors.statistics(flat, torch.Tensor.double)
        data = memoryview(ctypes.string_at(flat.data_ptr(), flat.nbytes))
        size = flat.element_size()
        descr = f"{'|' if size == 1 else '<'}{kind}{size}"
        return tensors.Tensor(tuple(tensor.shape), name, found, data, descr)

    def version(self, tensor: Any) -> int:
        return 0 if tensor.is_inference() else int(tensor._version)

    def edge(self, tensor: Any) -> Any:
        node = tensor.grad_fn
        return None if node is None else (node._sequence_nr(), tensor.output_nr)

    def on_gradient(self, tensor: Any, take: Callable[[Any], None]) -> Any:
        def hook(gradient: Any) -> None:
            try:
                if not (compiling() or _transformed()):
                    take(gradient)
            except Exception as error:
                failed("looking at a gradient", error)

        hook.__torch_unserializable__ = True  # type: ignore[attr-defined]  # or saving it warns
        return tensor.register_hook(hook)

    def node_count(self) -> int:
        return int(torch._C._autograd._get_sequence_nr())

    def nodes_above(self, graphs: list[Any], edge: Any, seen: Collection[Any]) -> Iterable[int]:
        takers: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        stack = [node for graph in graphs for node in graph if node is not None]
        met = set(stack)
        while stack:
            node = stack.pop()
            for source, slot in node.next_functions:
                if source is not None:
                    takers[source._sequence_nr()].append((slot, node))
                    if source not in met:
                        met.add(source)
                        stack.append(source)
        stack = [node for slot, node in takers[edge[0]] if slot == edge[1]]
        above = set(stack)
        while stack:
            number = stack.pop()._sequence_nr()
            fresh = {node for slot, node in takers[number] if (number, slot) not in seen} - above
            above |= fresh
            stack += fresh
        return [node._sequence_nr() for node in above if not node.name().startswith(_PASSING)]


def _capturing(backend: Any) -> bool:
    return bool(getattr(backend, "is_current_stream_capturing", bool)())
