"""The exceptions. Each message names the cause and, where there is one, the cure."""

import builtins


class Error(RuntimeError):
    """The base of Hazcat's exceptions, and what the system's or a peer's failure raises."""


class InvalidError(Error, ValueError):
    """A name, a setting or a message is not valid, or a received message was written to."""


class TypeMismatchError(Error, TypeError):
    """Another endpoint uses the topic with a different type."""


class FullError(Error):
    """So many messages are being kept that there is no room for another."""


class TimeoutError(Error, builtins.TimeoutError):
    """A server did not answer in time, or a lossless subscriber made no room."""


class ServiceError(Error):
    """A service has no server or has one already, or its server gave a call up."""


class DeviceError(Error):
    """A device or its driver failed."""


class ClosedError(Error):
    """Something was used that is closed or published, or was inherited through `fork`."""
