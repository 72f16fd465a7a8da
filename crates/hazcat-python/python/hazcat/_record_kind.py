"""The kind of records."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _declared, _native, _records, _values
from ._header import Header
from ._kind import Kind, Lend
from ._loan import Loan

if TYPE_CHECKING:
    from ._loan_mut import LoanMut


class RecordKind(Kind):
    def __init__(self, of: _native.Type, cls: type | None = None) -> None:
        super().__init__(of)
        self.declared = cls

    @functools.cached_property
    def build(self) -> _records.Build:
        return _declared.plan_of(self.declared or _records.class_of(self.type)).build

    @functools.cached_property
    def header_field(self) -> str | None:
        """The name of its first field, if that is a header."""
        for name, element, length, _ in self.type.definitions()[0][2][:1]:
            return name if (element, length) == (_records.HEADER, None) else None
        return None

    @functools.cached_property
    def has_only_data(self) -> bool:
        """Whether it only wraps a value, as `std_msgs/msg/String` does."""
        fields = [it[0] for of in self.type.definitions()[:1] for it in of[2]]
        return fields == ["data"]

    def can_forward(self, message: Loan, header: Header | None) -> bool:
        changes_body = header is not None and self.header_field is not None
        return not changes_body and super().can_forward(message, header)

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        if isinstance(value, Loan):
            value = value.read()
        if isinstance(value, (str, bool)) and self.has_only_data:
            value = {"data": value}
        if self.declared and isinstance(value, Mapping):
            value = _values.with_defaults(self.declared, value)
        if header is not None and self.header_field is not None:
            fields = _values.simplify(value)
            if isinstance(fields, dict):
                value = fields | {self.header_field: header}
        return super().fill(lend, value, header, **options)

    def read(self, message: Loan) -> Any:
        values = self.type.decode(bytes(message._on_cpu()._view()))
        # A type such as `std_msgs/msg/Float64` travels as the bare number.
        return self.build(values if isinstance(values, tuple) else (values,))
