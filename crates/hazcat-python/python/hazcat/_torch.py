"""Tensors of messages. This module is imported only when a user asks for one.

PyTorch has no read-only tensors, and writing to a received message would end the process or its CUDA
context. Nor does it tell the owner of memory on which streams it is used. So a message's tensor is of
a subclass that sees each operation. Only aliases of the message inherit it: other results are plain.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch._C import DisableTorchFunctionSubclass
from torch.utils._pytree import tree_map_only

from ._arrays import DLPackArray, number_of
from ._errors import ClosedError, InvalidError

if TYPE_CHECKING:
    from ._loan import Loan

# These end in an underscore, but change only how a tensor sees its memory.
_RESHAPES = frozenset(
    [
        "as_strided_",
        "detach_",
        "rename_",
        "requires_grad_",
        "squeeze_",
        "swapaxes_",
        "swapdims_",
        "t_",
        "transpose_",
        "unsqueeze_",
    ]
)
_ASSIGNMENTS = frozenset(
    f"__{name}__"
    for name in [
        "setitem",
        "iadd",
        "isub",
        "imul",
        "idiv",
        "itruediv",
        "ifloordiv",
        "imod",
        "ipow",
        "iand",
        "ior",
        "ixor",
        "ilshift",
        "irshift",
    ]
)
# These give a tensor other memory.
_MOVES = frozenset(("data", "resize_", "resize_as_", "share_memory_"))
# These update their statistics in place, if they are told to train.
_NORMS = frozenset(("batch_norm", "instance_norm"))
# These take `non_blocking` as their first bool.
_COPIES = frozenset(("copy_", "cuda", "to", "type"))
# These give the memory to another library.
_EXPORTS = (
    torch.Tensor.__dlpack__,
    torch.Tensor.__cuda_array_interface__.__get__,
)
_DETACHES = (torch.Tensor.detach, torch.detach, torch.Tensor.data.__get__)
# These may give a view of their first argument, and of nothing else.
_VIEWS = frozenset(
    [
        "__get__",
        "__getitem__",
        "as_strided",
        "broadcast_to",
        "chunk",
        "diagonal",
        "expand",
        "expand_as",
        "flatten",
        "movedim",
        "narrow",
        "permute",
        "ravel",
        "reshape",
        "reshape_as",
        "select",
        "split",
        "squeeze",
        "swapaxes",
        "t",
        "tensor_split",
        "transpose",
        "unbind",
        "unflatten",
        "unfold",
        "unsqueeze",
        "view",
        "view_as",
    ]
)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_TO_NUMPY = (torch.Tensor.numpy, torch.Tensor.__array__)


class Origin:
    """The message that some tensors are of."""

    __slots__ = ("end", "gpu", "is_writable", "message", "start", "stream")

    def __init__(self, message: Loan, start: int, is_writable: bool) -> None:
        self.message, self.gpu, self.is_writable = message, message._gpu, is_writable
        self.start, self.end = start, start + message.nbytes
        self.stream: int | None = None

    def note_stream(self) -> None:
        """Keeps the message until the work on the current stream is done."""
        if self.gpu is None:
            return
        # This takes a tenth of the time of `current_stream`.
        stream = torch._C._cuda_getCurrentRawStream(self.gpu)
        if stream != self.stream:
            _use_on_current(self.message, stream)
            self.stream = stream

    def adopt(self, tensor: torch.Tensor) -> None:
        tensor.__class__ = LoanTensor if self.is_writable else ReceivedTensor
        tensor._hazcat = self
        self.message._track(tensor)


class MessageTensor(torch.Tensor):
    """A tensor in a message's memory."""

    _hazcat: Origin

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        for target in _tensors(_written(func, args, kwargs)):
            if isinstance(target, ReceivedTensor):
                raise InvalidError(
                    f"`{func.__name__}` would write to a received message, which is read-only; "
                    "use the operation that gives a new tensor, or `.clone()` first"
                )
        if (name := _name(func)) in _MOVES and isinstance(args[0], MessageTensor):
            raise _immovable(name)
        if torch.compiler.is_compiling():
            return _trace(func, args, kwargs)
        with DisableTorchFunctionSubclass():
            return _run(func, args, kwargs)

    def set_(self, *args: Any, **kwargs: Any) -> NoReturn:
        """PyTorch does not show this one to `__torch_function__`."""
        raise _immovable("set_")

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return repr(_plain_copy(self))

    def __format__(self, format_spec: str) -> str:
        return format(_plain_copy(self), format_spec)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return _plain_copy(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain_copy(self).__reduce_ex__(protocol)


class ReceivedTensor(MessageTensor):
    """A read-only tensor in a received message."""


class LoanTensor(MessageTensor):
    """A writable tensor in a loan, or in a copy of a message."""


class RevokedTensor(torch.Tensor):
    """What is left of a loan's tensor once that is published."""

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        raise ClosedError(
            "this tensor was of a loan that has been published; take a new loan, "
            "or `.clone()` what you need before publishing"
        )

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return "<the tensor of a published loan>"


def _name(func: Callable[..., Any]) -> str:
    """That of an operation, or of the attribute that it sets."""
    name = getattr(func, "__name__", "")
    return (
        getattr(getattr(func, "__self__", None), "__name__", "")
        if name == "__set__"
        else name
    )


def _immovable(name: str) -> InvalidError:
    return InvalidError(
        f"`{name}` would part a tensor from its message; use `copy_` to fill a loan, "
        "or `.clone()` first"
    )


def _plain_alias(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(torch.Tensor)


def _plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone()


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    """The tensors among some arguments or results, and in their lists."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _written(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """The arguments that an operation writes to."""
    if isinstance(func, _OPERATORS):
        places = _places_written(func, len(args))
        return [args[at] if at < len(args) else kwargs.get(name) for at, name in places]
    name, written = getattr(func, "__name__", ""), [kwargs.get("out")]
    is_in_place = (
        name.endswith("_") and not name.endswith("__") and name not in _RESHAPES
    )
    if is_in_place or name in _ASSIGNMENTS or kwargs.get("inplace"):
        # The functions of `nn.init` pass it by name.
        written += args[:1] or [kwargs.get("input"), kwargs.get("tensor")]
    elif name in _NORMS and (kwargs.get("training") or kwargs.get("use_input_stats")):
        written += [*args[1:3], kwargs.get("running_mean"), kwargs.get("running_var")]
    elif name == "embedding" and kwargs.get("max_norm") is not None:
        written += args[1:2]
    return written


@torch.compiler.assume_constant_result
@functools.cache
def _places_written(operator: Any, positional: int) -> tuple[tuple[int, str], ...]:
    """The place and name of each argument that an operator of `torch.ops` declares as written."""
    overloads = [operator]
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = [getattr(operator, name) for name in operator.overloads()]
    if operator.__name__.partition(".")[0] in _RESHAPES:
        return ()
    return tuple(
        (positional if argument.kwarg_only else place, argument.name)
        for overload in overloads
        for place, argument in enumerate(overload._schema.arguments)
        if argument.alias_info
        and argument.alias_info.is_write
        # TorchScript's overloads for lists, such as that of `sort`, write to no tensor.
        and (argument.kwarg_only or operator.__name__ != "sort")
    )


def _run(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    origins = []
    for tensor in _tensors((*args, *kwargs.values())):
        if isinstance(tensor, MessageTensor):
            origins.append(tensor._hazcat)
        elif isinstance(tensor, RevokedTensor):
            tensor.__torch_function__()
    for origin in origins:
        origin.note_stream()
        if func in _EXPORTS:
            origin.message._export_to(None)
        # The memory may be registered for copies, and then one would outlast the message.
        if origin.gpu is None and getattr(func, "__name__", "") in _COPIES:
            args, kwargs = _blocking(args, kwargs)

    outputs = [it for it in _tensors([kwargs.get("out")]) if isinstance(it, LoanTensor)]
    layouts = [(it.shape, it.stride(), it.storage_offset()) for it in outputs]
    # Dispatch modes refuse subclasses, and a compiled function runs under one the first time.
    is_kernel = isinstance(func, (*_OPERATORS, BuiltinFunctionType))
    if is_kernel and torch._C._len_torch_dispatch_stack():
        with torch._C._DisableTorchDispatch():
            args = tree_map_only(MessageTensor, _plain_alias, args)
    try:
        result = func(*args, **kwargs)
    finally:
        for output, layout in zip(outputs, layouts):
            _check_output(output, layout)

    if func in _TO_NUMPY and _origin_at(
        result.ctypes.data, origins, only_received=True
    ):
        result.flags.writeable = False
    for tensor in _tensors([result]):
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if is_plain and (aliased := _origin_at(tensor.data_ptr(), origins)):
            aliased.adopt(tensor)
    return result


def _blocking(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a copy, with `non_blocking` off."""
    for place, argument in enumerate(args):
        if isinstance(argument, bool):
            return (*args[:place], False, *args[place + 1 :]), kwargs
    return args, kwargs | ({"non_blocking": False} if "non_blocking" in kwargs else {})


def _check_output(output: torch.Tensor, layout: tuple[Any, Any, Any]) -> None:
    """PyTorch resizes an `out` of the wrong shape, and would leave a part of the loan as it was."""
    if (shape := output.shape) != layout[0]:
        output.as_strided_(*layout)
        raise InvalidError(
            f"the result has the shape {tuple(shape)}, but `out` is a loan's tensor of "
            f"{tuple(layout[0])}; loan the result's shape"
        )


def _origin_at(
    address: int, origins: list[Origin], only_received: bool = False
) -> Origin | None:
    for origin in origins:
        if origin.start <= address < origin.end and not (
            only_received and origin.is_writable
        ):
            return origin
    return None


def _trace(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """An operation that `torch.compile` is tracing, where tensors have no addresses."""
    source = args[0] if args else None
    with DisableTorchFunctionSubclass():
        result = func(*args, **kwargs)
        if not isinstance(source, ReceivedTensor):
            return result

        def guarded(value: Any) -> Any:
            if type(value) is not torch.Tensor:
                return value
            # A conversion that has nothing to do, such as `float`, gives its argument back.
            if value is source:
                return source
            is_detached = func in _DETACHES
            if not is_detached and (value._base is None or func.__name__ not in _VIEWS):
                # It may be an alias all the same. The compiler drops a copy that is not needed.
                is_own = func.__name__ == "__get__" or kwargs.get("out") is not None
                return value if is_own else value.clone()
            # A new view, since the compiler cannot change the class of an input's attribute.
            value = value[...].as_subclass(ReceivedTensor)
            value._hazcat = source._hazcat
            return value

        return tuple(map(guarded, result)) if type(result) is tuple else guarded(result)


def use_on(message: Loan, stream: Any, is_named: bool) -> None:
    """As `Loan.use_on`, for PyTorch's stream."""
    handle = stream.cuda_stream
    # PyTorch's own streams last for ever. One that it only wraps has its handle as its number.
    if handle and stream.stream_id == handle:
        message._export_to(handle)
        message._export_to(None)
    else:
        message._use_on(handle, None, is_named)


def _use_on_current(message: Loan, handle: int) -> None:
    """For the current stream, whose handle this is."""
    if handle:
        use_on(message, torch.cuda.current_stream(message._gpu), is_named=False)
    else:
        message._use_on(handle, None, False)


def guarded(message: Loan, array: DLPackArray) -> torch.Tensor:
    """As `Loan.torch`."""
    capsule, start, is_writable = message._capsule(array, False, False)
    origin = Origin(message, start, is_writable)
    origin.note_stream()
    tensor = torch.from_dlpack(capsule)
    origin.adopt(tensor)
    return tensor


def unguarded(message: Loan, array: DLPackArray) -> torch.Tensor:
    """As `Loan.torch` without the guard."""
    if (gpu := message._gpu) is not None:
        _use_on_current(message, torch._C._cuda_getCurrentRawStream(gpu))
    return torch.from_dlpack(message._capsule(array, False, False)[0])


def describe(tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    """The type of number and the shape of a tensor that is to be sent."""
    return number_of(tensor.dtype), tuple(tensor.shape)


def fill(loan: Loan, source: torch.Tensor) -> None:
    """Copies on the current stream, so that later work on the source cannot overtake that."""
    unguarded(loan, loan._dlpack_array()).copy_(source.detach())


def revoke(tensors: Iterable[torch.Tensor]) -> None:
    """Makes a loan's tensors let go of its memory."""
    # Only inference mode may change the tensors that were made in it.
    with DisableTorchFunctionSubclass(), torch.inference_mode():
        for tensor in tensors:
            if isinstance(tensor, LoanTensor):
                torch.Tensor.set_(tensor)
                del tensor._hazcat
                tensor.__class__ = RevokedTensor
