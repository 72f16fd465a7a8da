"""A loan of a message, and the views of it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native
from ._arrays import Array, DLPackArray, DType, NDArray, unshared
from ._errors import InvalidError
from ._header import Header

if TYPE_CHECKING:
    import torch

    from ._kind import Kind

# DLPack's types of device.
CPU, CUDA = 1, 2


@functools.cache
def torch_support() -> Any:
    """The module `_torch`, which loads PyTorch. An import statement would cost each call more."""
    from . import _torch

    return _torch


@functools.lru_cache(maxsize=256)
def _for_dlpack(
    kind: Kind, extent: tuple[bytes, int], field: str | None
) -> DLPackArray:
    array = kind.array(*extent)
    return (array if field is None else array.field(field)).for_dlpack()


class Loan(_native.Body):
    """A received message: a read-only share of its publisher's memory.

    `numpy`, `torch`, `memoryview(message)` and DLPack use it where it is. Its memory goes back when
    it and all such views are gone, and the kernels that were queued on them have run. A subscriber
    may keep only so many, so keep a `copy` of one that is needed for long.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _kind(self) -> Kind: ...

    @property
    def header(self) -> Header:
        """Its stamp and frame id, and who published it."""
        return Header._received(self._header_fields)

    @property
    def type(self) -> str:
        """The name of its type."""
        return self._kind.type.name

    @property
    def device(self) -> str:
        """Where it is: "host", "cuda:N" or "sim:N"."""
        return self._device

    @property
    def nbytes(self) -> int:
        """The bytes of its body."""
        return self._extent[1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its array."""
        return self._array().shape

    @property
    def dtype(self) -> DType | str:
        """The type of its array's elements. For bfloat16, which NumPy lacks, it is that name."""
        array = self._array()
        return array.number if array.number == "bfloat16" else unshared(array.dtype)

    @property
    def width(self) -> int:
        """An image's pixels in a row, or a cloud's points."""
        return int(self._detail("width"))

    @property
    def height(self) -> int:
        """An image's or a cloud's rows."""
        return int(self._detail("height"))

    @property
    def step(self) -> int:
        """The bytes from one row of an image or a cloud to the next."""
        return int(self._detail("step"))

    @property
    def encoding(self) -> str:
        """What an image's pixels are, such as "rgb8"."""
        return str(self._detail("encoding"))

    @property
    def planes(self) -> tuple[tuple[int, int, int], ...]:
        """For each plane of an image, its first byte in `data`, its step and its rows."""
        return tuple(self._detail("planes"))

    @property
    def dense(self) -> bool:
        """Whether every point of a cloud is valid."""
        return bool(self._detail("dense"))

    @property
    def data(self) -> memoryview:
        """Its body as plain bytes, padding included. It must be on the host."""
        self._check_host()
        return memoryview(self._view())

    def numpy(self) -> NDArray:
        """Its array, without a copy. It must be on the host."""
        self._check_host()
        return self._numpy()

    def torch(self, field: str | None = None, *, guard: bool = True) -> torch.Tensor:
        """Its tensor, without a copy, on the CPU or on its GPU.

        The tensor, and its slices and other views, refuse to write to a received message. They may be
        used on any stream. PyTorch has no structs, so name a `field` of a cloud or a struct; without
        one, each is a row of bytes.

        Without the `guard` it is a plain tensor, which is faster. You then vouch that a received one
        is not written to, and that it is used only on the current stream, the default one and those
        that you name with `use_on`.
        """
        support, array = torch_support(), self._dlpack_array(field)
        return (support.guarded if guard else support.unguarded)(self, array)

    def read(self) -> Any:
        """Its value, as a copy on the host: a record, a number, `bytes` or NumPy's array."""
        return self._kind.read(self)

    def copy(self, device: str | None = None) -> Loan:
        """A private message with the same contents, which may be kept for long, and written to.

        It is on the same device, or with "host" on the host.
        """
        name = None if device is None else str(device)
        if name not in (None, "host", "cpu", self._device, self._device.split(":")[0]):
            raise InvalidError(
                f"a copy is on {self._device} or on the host, not on {name}"
            )
        return self._copy(Loan, name in ("host", "cpu"))

    def use_on(self, stream: Any) -> None:
        """Keeps its memory until the work on a CUDA stream is done, and keeps that stream alive.

        `stream` is PyTorch's, CuPy's, or any that has `__cuda_stream__`. Without this, a message that
        was taken through DLPack waits for all streams of its GPU. With it, you vouch that such
        arrays are used only on the streams that you name and on the default one.
        """
        if self._gpu is None:
            return
        if hasattr(stream, "stream_id"):
            torch_support().use_on(self, stream, is_named=True)
            return
        if hasattr(stream, "ptr") and hasattr(stream, "synchronize"):
            handle = stream.ptr
        elif hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            raise InvalidError(
                f"{stream!r} is no CUDA stream; give its object, so that it can be kept alive"
            )
        self._use_on(handle, stream, True)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._gpu
        return (CPU, 0) if gpu is None else (CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends its array to any library. Only NumPy then refuses to write to a received message."""
        source = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != CPU or copy is False:
                raise BufferError(f"this message is on {self._device}; take it there")
            source = self.copy("host")
        elif copy:
            source = self.copy()
        array = source._dlpack_array()
        # None is the default stream, and -1 asks for no ordering.
        source._export_to(None if stream == -1 else stream or 1)
        is_versioned = max_version is not None and max_version[0] >= 1
        return source._capsule(array, is_versioned, source is not self)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __copy__(self) -> Loan:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Loan:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a message cannot be pickled; subscribe in the other process, or pass `message.read()`"
        )

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<hazcat.{name} {self.type!r}, {self.nbytes} bytes on {self._device}>"

    def _array(self) -> Array:
        return self._kind.array(*self._extent)

    def _dlpack_array(self, field: str | None = None) -> DLPackArray:
        return _for_dlpack(self._kind, self._extent, field)

    def _detail(self, name: str) -> Any:
        details = self._kind.details(*self._extent)
        if name not in details:
            raise AttributeError(f"a {self.type} has no {name}")
        return details[name]

    def _check_host(self) -> None:
        if self._device != "host":
            raise BufferError(
                f"this message is on {self._device}, where the CPU cannot reach it; "
                'use `.torch()`, DLPack or `.copy("host")`'
            )

    def _on_cpu(self) -> Loan:
        """Itself, or a copy if it is on a GPU."""
        return self if self._gpu is None else self.copy("host")

    def _numpy(self) -> NDArray:
        """A new array, which a loan does not revoke. The buffer protocol uses it too."""
        return self._kind.array(*self._extent).for_numpy(self._view())

    def _track(self, tensor: Any) -> None:
        """Told of each tensor that is made of it."""
