"""Zero-copy publish/subscribe between processes, in host and GPU memory.

A message is a loan of shared memory, which NumPy and PyTorch use where it is. Start with `Node`:

    node = hazcat.Node("detector")
    images = node.subscriber("/image", hazcat.Image, device="cuda", depth=1)
    scores = node.publisher("/scores", hazcat.Tensor, device="cuda")
    for image in images:
        scores.send(model(image.torch()), header=image.header)

`docs/python.md` in the repository is the manual.
"""

from . import _native
from ._bulk import Image, PointCloud2, Tensor
from ._declared import record
from ._errors import (
    ClosedError,
    DeviceError,
    Error,
    FullError,
    InvalidError,
    ServiceError,
    TimeoutError,
    TypeMismatchError,
)
from ._graph import Change, EndpointStatus, NodeStatus, Watcher
from ._header import Header
from ._loan import Loan
from ._loan_mut import LoanMut
from ._node import Node
from ._plain import struct
from ._records import Record, add_package, record_type
from ._services import Call, Client, Reply, Server
from ._topics import Publisher, Subscriber, Synchronizer
from ._waiting import Clock, Guard, Selector, Timer

__version__ = _native.VERSION

__all__ = [
    "Call",
    "Change",
    "Client",
    "Clock",
    "ClosedError",
    "DeviceError",
    "EndpointStatus",
    "Error",
    "FullError",
    "Guard",
    "Header",
    "Image",
    "InvalidError",
    "Loan",
    "LoanMut",
    "Node",
    "NodeStatus",
    "PointCloud2",
    "Publisher",
    "Record",
    "Reply",
    "Selector",
    "Server",
    "ServiceError",
    "Subscriber",
    "Synchronizer",
    "Tensor",
    "TimeoutError",
    "Timer",
    "TypeMismatchError",
    "Watcher",
    "add_package",
    "record",
    "record_type",
    "struct",
]

# Tracebacks, `help` and pickles name these where users find them.
for _name in __all__:
    globals()[_name].__module__ = __name__
