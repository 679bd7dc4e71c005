"""Passes the kernel's tuples of arrays by reference.

numba passes a tuple by value: each call from Python would unbox all its arrays, and each compiled function would take
some 150 numbers. A `Reference` is one pointer, and compiled code reads its fields as it would the tuple's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from berry_gym.engine.arrays import Program, State


class Reference(int):
    """The address of a table with each array's own address and shape, end to end.

    It keeps the table and the arrays alive, so whoever can pass it to compiled code passes valid memory.
    """

    arrays: Program | State
    _table: np.ndarray

    def __new__(cls, arrays: Program | State) -> Reference:
        numbers: list[int] = []
        for array in arrays:
            if not array.flags.c_contiguous:
                raise ValueError("The kernel reads only contiguous arrays.")
            numbers += array.ctypes.data, *array.shape
        table = np.array(numbers, np.intp)
        reference = super().__new__(cls, table.ctypes.data)
        reference.arrays, reference._table = arrays, table
        return reference

    def __reduce__(self) -> tuple[object, ...]:
        """A copy refers to the copied arrays. The address itself is never stored."""
        return Reference, (self.arrays,)


class _ReferenceType(types.Type):
    """numba's type of a `Reference`."""

    def __init__(self, arrays: Program | State) -> None:
        super().__init__(type(arrays).__name__)
        self.fields = {name: typeof(array) for name, array in arrays._asdict().items()}

    @property
    def key(self) -> object:
        return tuple(self.fields.items())


register_model(_ReferenceType)(models.OpaqueModel)
typeof_impl.register(Reference)(lambda reference, context: _ReferenceType(reference.arrays))


@unbox(_ReferenceType)
def _unbox(reference_type: _ReferenceType, reference: Any, unboxing: Any) -> NativeValue:
    return NativeValue(unboxing.pyapi.long_as_voidptr(reference))


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference_type: _ReferenceType, name: str) -> types.Array | None:
        return reference_type.fields.get(name)


@lower_getattr_generic(_ReferenceType)
def _read_field(context: Any, builder: Any, reference_type: _ReferenceType, reference: Any, name: str) -> Any:
    """Emit the code that makes an array from its numbers in the table."""
    fields = reference_type.fields
    start = sum(1 + fields[other].ndim for other in list(fields)[: list(fields).index(name)])
    table = builder.bitcast(reference, cgutils.intp_t.as_pointer())
    entries = range(start, start + 1 + fields[name].ndim)
    address, *shape = (builder.load(cgutils.gep_inbounds(builder, table, entry)) for entry in entries)
    for number in (address, *shape):  # No write can change the table, so LLVM need not read it again after each.
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
    array = context.make_array(fields[name])(context, builder)
    itemsize = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(fields[name].dtype)))
    strides = [itemsize]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()
