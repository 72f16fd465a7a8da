"""Images, clouds and tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, _records
from ._arrays import Array, DType, dtype_of, number_of, shape_of
from ._errors import InvalidError
from ._header import Header
from ._kind import BYTE, Extent, Kind, Lend, filled, no_options, remembered
from ._sources import is_foreign, source_of

if TYPE_CHECKING:
    from ._loan_mut import LoanMut


class Image:
    """The type of a topic of images, with the encodings of ROS's `sensor_msgs/Image`.

    Its array has the shape (height, width, channels), or (height, width) with one channel. NV12, NV21
    and I420 have the shape that OpenCV gives them, and anything else is plain bytes.

        publisher.loan(width, height, encoding, step=None, size=None)
        publisher.send(array, encoding="rgb8")

    `step` is the bytes from one row to the next. `size` is the bytes of an encoding that does not tell
    them, such as "jpeg". `send` needs no encoding for an array of two dimensions.
    """


class PointCloud2:
    """The type of a topic of point clouds, which are structured arrays.

        publisher.loan(points, dtype, dense=False)
        publisher.send(array, dense=False)

    `points` is their number, or (height, width). `dense` says that every point is valid.
    """


class Tensor:
    """The type of a topic of arrays of numbers or bools, in up to eight dimensions.

    publisher.loan(shape, dtype)
    publisher.send(array)
    """


class ImageKind(Kind):
    def loan(
        self,
        width: int,
        height: int,
        encoding: str,
        *,
        step: int | None = None,
        size: int | None = None,
    ) -> Extent:
        return _native.encode_image(width, height, encoding, step, size)

    def array(self, info: bytes, size: int) -> Array:
        return _decode_image(info, size)[0]

    def details(self, info: bytes, size: int) -> Mapping[str, Any]:
        return _decode_image(info, size)[1]

    def truncated(self, info: bytes, size: int, count: int) -> Extent:
        _decode_image(info, count)
        return info, count

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        if isinstance(value, (Mapping, _records.Record)):
            return super().fill(lend, value, header, **options)
        if isinstance(value, (bytes, bytearray)):
            raise InvalidError(
                "bytes do not tell an image's width and height; take a `loan(width, height, "
                "encoding, size=len(data))`, and set its `data[:]`"
            )
        source, encoding = source_of(value), options.pop("encoding", None)
        no_options(**options)
        number, shape, _ = source
        if encoding is None and len(shape) == 2:
            encoding = _ONE_CHANNEL.get(number)
        if encoding is None or len(shape) not in (2, 3):
            raise InvalidError(
                f"{number} of the shape {shape} does not tell what image it is; send rows of "
                'pixels with their encoding, as in `send(array, encoding="rgb8")`'
            )
        height = shape[0] * 2 // 3 if encoding in _HALF_AGAIN else shape[0]
        extent = self.loan(shape[1], height, encoding)
        wanted = self.array(*extent)
        if wanted.shape == shape[:2] and shape[2:] == (1,):
            source = source_of(value[..., 0])
        if (wanted.number, wanted.shape) != source[:2]:
            raise InvalidError(
                f"{encoding} needs {wanted.number} of the shape {wanted.shape}, "
                f"not {number} of {shape}"
            )
        return filled(lend, extent, source)


_ONE_CHANNEL = {
    "uint8": "mono8",
    "uint16": "mono16",
    "int8": "8SC1",
    "int16": "16SC1",
    "int32": "32SC1",
    "float16": "16FC1",
    "float32": "32FC1",
    "float64": "64FC1",
}
# The encodings whose colour planes follow the brightness as half as many rows again.
_HALF_AGAIN = ("nv12", "nv21", "yuv420", "i420")


@remembered
def _decode_image(info: bytes, size: int) -> tuple[Array, dict[str, Any]]:
    fields, channels, planes = _native.decode_image(info, size)
    width, height, encoding, step, is_big_endian = fields
    details = {"width": width, "height": height, "encoding": encoding, "step": step}
    array = Array.packed(BYTE, (size,))
    if channels and len(planes) == 1:
        dtype = np.dtype(channels[0]).newbyteorder(">" if is_big_endian else "<")
        pixel = () if channels[1] == 1 else (channels[1],)
        array = Array.packed(np.dtype(dtype.str), (height, width, *pixel))
        array = array._replace(strides=(step, *array.strides[1:]), offset=planes[0][0])
    elif encoding in _HALF_AGAIN and width % 2 == height % 2 == 0:
        usual = _native.encode_image(width, height, encoding, step, None)
        if planes == _native.decode_image(*usual)[2] and (
            len(planes) == 2 or step == width
        ):
            array = Array(BYTE, "uint8", (height * 3 // 2, width), (step, 1))
    return array, details | {"planes": tuple(planes)}


class CloudKind(Kind):
    def loan(
        self, points: int | Iterable[int], dtype: Any, *, dense: bool = False
    ) -> Extent:
        shape, dtype = shape_of(points), np.dtype(dtype)
        if not dtype.names or len(shape) not in (1, 2):
            raise InvalidError(
                f"a cloud is one or more rows of points with named fields, not {shape} of {dtype}; "
                "give a dtype such as [('x', 'f4'), ('y', 'f4'), ('z', 'f4')]"
            )
        return _encode_cloud((1, *shape)[-2:], dtype, dense)

    def array(self, info: bytes, size: int) -> Array:
        return _decode_cloud(info, size)[0]

    def details(self, info: bytes, size: int) -> Mapping[str, Any]:
        return _decode_cloud(info, size)[1]

    def truncated(self, info: bytes, size: int, count: int) -> Extent:
        (_, _, step, _), *rest = _native.decode_cloud(info, size)
        return _native.encode_cloud(([count, 1, step, count * step], *rest))  # type: ignore[arg-type]

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        if isinstance(value, (Mapping, _records.Record)):
            return super().fill(lend, value, header, **options)
        if is_foreign(value):
            raise InvalidError(
                "only NumPy's arrays have named fields; take a `loan`, and fill `loan.torch(field)`"
            )
        points = np.asarray(value)
        extent = self.loan(points.shape, points.dtype, **options)
        return filled(lend, extent, source_of(points))


@remembered
def _encode_cloud(shape: tuple[int, int], dtype: DType, dense: bool) -> Extent:
    (height, width), step, fields = shape, dtype.itemsize, []
    for name in dtype.names or ():
        field = Array.packed(dtype, ()).field(name)
        if len(field.shape) > 1 or not field.number or not field.dtype.isnative:
            raise InvalidError(
                f"the field {name!r} is {dtype[name]}; a point's fields are numbers or lists of "
                "them, in this machine's byte order"
            )
        fields.append((name, field.offset, field.number, (*field.shape, 1)[0]))
    sizes = [width, height, step, width * step]
    return _native.encode_cloud((sizes, not np.little_endian, dense, fields))


@remembered
def _decode_cloud(info: bytes, size: int) -> tuple[Array, dict[str, Any]]:
    sizes, is_big_endian, dense, fields = _native.decode_cloud(info, size)
    width, height, step, row_step = sizes
    # PCL calls each piece of padding `_`. Of fields with one name, the first counts.
    places: dict[str, tuple[DType, int]] = {}
    for name, offset, number, count in fields:
        dtype = np.dtype(
            dtype_of(number).newbyteorder(">" if is_big_endian else "<").str
        )
        dtype = np.dtype((dtype, (count,))) if count > 1 else dtype
        # The fields of a cloud without points need not fit.
        if name and offset + dtype.itemsize <= step:
            places.setdefault(name, (dtype, offset))
    point = np.dtype(
        {
            "names": [*places],
            "formats": [dtype for dtype, _ in places.values()],
            "offsets": [offset for _, offset in places.values()],
            "itemsize": step,
        }
    )
    array = Array(point, "", (height, width), (row_step, step))
    if height == 1:
        array = Array(point, "", (width,), (step,))
    return array, {"width": width, "height": height, "step": row_step, "dense": dense}


class TensorKind(Kind):
    def loan(self, shape: int | Iterable[int], dtype: Any) -> Extent:
        return _native.encode_tensor(number_of(dtype), shape_of(shape))

    def array(self, info: bytes, size: int) -> Array:
        return _decode_tensor(info, size)

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        no_options(**options)
        source = source_of(value)
        return filled(lend, _native.encode_tensor(*source[:2]), source)


@remembered
def _decode_tensor(info: bytes, size: int) -> Array:
    number, shape, strides = _native.decode_tensor(info, size)
    dtype = dtype_of(number)
    # A stride that is never taken may be anything.
    is_used = (size > 1 and all(shape) for size in shape)
    packed = Array.packed(dtype, tuple(shape)).strides
    strides = [
        stride * dtype.itemsize if used else usual
        for stride, usual, used in zip(strides, packed, is_used)
    ]
    return Array(dtype, number, tuple(shape), tuple(strides))
