"""Single machine instructions that numba's language lacks. They are for compiled code only."""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

_INT32 = ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def load_eight_bytes(_: Any, array: Any, offset: Any) -> Any:
    """`load_eight_bytes(bytes, offset)` is the uint64 that starts there, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(array, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """`prefetch(bytes, offset)` starts to fetch that cache line. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        for_reading, keep_in_all_caches, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, keep_in_all_caches, is_data])

    return types.void(array, types.intp), generate


@intrinsic
def widen(_: Any, stored: Any) -> Any:
    """`widen(stored)` is the float32 of a float32, or of a bfloat16's bits in a 16-bit integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if stored == types.float32:
            return arguments[0]
        bits = builder.shl(builder.zext(arguments[0], _INT32), _INT32(16))
        return builder.bitcast(bits, ir.FloatType())

    return types.float32(stored), generate


@intrinsic
def narrow(_: Any, value: Any, array: Any) -> Any:
    """`narrow(value, array)` undoes `widen` for an element of `array`. Ties round outwards."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if array.dtype == types.float32:
            return arguments[0]
        rounded = builder.add(builder.bitcast(arguments[0], _INT32), _INT32(0x8000))
        return builder.trunc(builder.lshr(rounded, _INT32(16)), ir.IntType(16))

    return array.dtype(types.float32, array), generate
