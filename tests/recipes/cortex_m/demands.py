"""Holds each Cortex-M call in a saved program to what its kernel demands.

The demands were read from ExecuTorch's `backends/cortex_m/ops/*.cpp` and from CMSIS-NN: both what
they check, and what they assume. The Python kernels that `simulate` runs ignore most of them.
"""

import math
from types import SimpleNamespace

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.scalar_type import ScalarType

from neutron_recipes.upstream import cortex_m


def check(buffer):
    """Returns the names of the kernels that it has checked."""
    program, names = deserialize_pte_binary(buffer).program, set()
    for plan in program.execution_plan:
        for instruction in plan.chains[0].instructions:
            call = instruction.instr_args
            if isinstance(call, schema.KernelCall):
                namespace, _, name = plan.operators[call.op_index].name.partition("::")
                if namespace == "cortex_m":
                    DEMANDS[name](_arguments(program, plan, name, call.args))
                    names.add(name)
    return names


def _arguments(program, plan, name, indices):
    def value(index):
        found = plan.values[index].val
        if isinstance(found, schema.Tensor):
            if found.data_buffer_idx and not found.allocation_info:
                found.data = program.constant_buffer[found.data_buffer_idx].storage
            return found
        if isinstance(found, schema.IntList):
            return [value(each) for each in found.items]
        return next(iter(vars(found).values()), None)

    cortex_m.load()
    parameters = getattr(torch.ops.cortex_m, name).out._schema.arguments
    pairs = zip(parameters, indices, strict=False)
    return SimpleNamespace(**{each.name: value(index) for each, index in pairs})


def _size(tensor):
    return math.prod(tensor.sizes)


def _in_memory(tensor):
    """The dimensions that matter, outermost first."""
    return [dim for dim in tensor.dim_order if tensor.sizes[dim] > 1]


def _is_channels_last(tensor):
    if len(tensor.sizes) != 4:
        return False
    return tensor.sizes[1] == 1 or tensor.sizes[2:] == [1, 1] or tensor.dim_order == [0, 2, 3, 1]


def _int8(*tensors):
    assert all(each.scalar_type == ScalarType.CHAR for each in tensors)


def _contiguous(*tensors):
    assert all(_in_memory(each) == sorted(_in_memory(each)) for each in tensors)


def _images(*tensors):
    _int8(*tensors)
    assert all(map(_is_channels_last, tensors))


def _alike(*tensors):
    assert all(
        (each.sizes, _in_memory(each)) == (tensors[0].sizes, _in_memory(tensors[0]))
        for each in tensors
    )


def _scaling(multiplier, shift):
    assert -(2**31) < multiplier < 2**31
    assert -31 <= shift <= 30


def _steps(*values):
    assert all(-128 <= each <= 127 for each in values)


def _bounds(a):
    assert -128 <= a.activation_min <= a.activation_max <= 127


def _conversion(a):
    assert {a.input.scalar_type, a.out.scalar_type} == {ScalarType.CHAR, ScalarType.FLOAT}
    assert -128 <= a.quant_min <= a.zero_point <= a.quant_max <= 127
    _alike(a.input, a.out)


def _activation(a):
    _int8(a.input, a.lut, a.out)
    _alike(a.input, a.out)
    assert _size(a.lut) == 256


def _elementwise(a):
    _int8(a.self, a.other, a.out)
    _steps(a.self_zero_point, a.other_zero_point, a.output_zero_point)
    _scaling(a.output_multiplier, a.output_shift)
    small, large = sorted((a.self, a.other), key=_size)
    _alike(large, a.out)
    if small.sizes == large.sizes:
        _alike(small, large)
    else:
        assert small.sizes == [1, large.sizes[1], 1, 1]
        _images(large)


def _add(a):
    _elementwise(a)
    _bounds(a)
    for multiplier, shift in (
        (a.self_multiplier, a.self_shift),
        (a.other_multiplier, a.other_shift),
    ):
        _scaling(multiplier, shift)
        assert shift <= 0


def _any_convolution(a):
    _images(a.input, a.out)
    _int8(a.weight)
    _contiguous(a.weight)
    _bounds(a)
    _steps(-a.input_offset, a.output_offset)
    assert len(a.stride) == len(a.padding) == len(a.dilation) == 2
    vectors = (a.bias, a.requantize_multipliers, a.requantize_shifts)
    assert all(
        (each.scalar_type, each.sizes) == (ScalarType.INT, a.out.sizes[1:2]) for each in vectors
    )
    for pair in zip(
        *(memoryview(each.data).cast("i")[: a.out.sizes[1]] for each in vectors[1:]), strict=True
    ):
        _scaling(*pair)


def _convolution(a):
    _any_convolution(a)
    outputs, height, width, inputs = a.weight.sizes
    groups, rest = divmod(a.input.sizes[1], inputs)
    assert (outputs, rest, outputs % groups) == (a.out.sizes[1], 0, 0)
    if (height, width, groups, a.padding) != (1, 1, 1, [0, 0]):
        # Two columns of int16.
        assert _size(a.scratch) >= 4 * height * width * inputs


def _depthwise(a):
    _any_convolution(a)
    one, height, width, outputs = a.weight.sizes
    assert a.input.sizes[0] == one == 1
    assert outputs == a.out.sizes[1] == a.input.sizes[1] * a.depth_multiplier
    if a.depth_multiplier == 1 and (height, width) != (3, 3):
        assert _size(a.scratch) >= 2 * height * width * outputs


def _transposed(a):
    _any_convolution(a)
    outputs, height, width, inputs = a.weight.sizes
    assert (outputs, inputs) == (a.out.sizes[1], a.input.sizes[1])
    assert (a.output_padding, a.dilation) == ([0, 0], [1, 1])
    assert height >= a.stride[0]
    assert width >= a.stride[1]
    if max(a.stride) <= 2 and inputs > 16:
        assert _size(a.output_scratch) >= _size(a.weight)
    else:
        assert a.padding == [0, 0]
        row = (a.input.sizes[3] - 1) * a.stride[1] + max(width, a.stride[1])
        assert _size(a.scratch) >= 4 * outputs * row * max(height, a.stride[0])


def _linear(a):
    _int8(a.input, a.weights, a.out)
    _contiguous(a.input, a.weights, a.out)
    _bounds(a)
    _steps(-a.input_offset, a.output_offset)
    assert a.weights.sizes == [a.out.sizes[-1], a.input.sizes[-1]]
    # Without Helium, CMSIS-NN ignores `kernel_sum`, and a bias that is folded into it.
    assert (a.kernel_sum, a.filter_offset) == (None, 0)
    assert (a.bias.scalar_type, a.bias.sizes) == (ScalarType.INT, a.out.sizes[-1:])
    _scaling(*a.requantize_multipliers, *a.requantize_shifts)


def _batch_matmul(a):
    _int8(a.lhs, a.rhs_transposed, a.out)
    _contiguous(a.lhs, a.rhs_transposed, a.out)
    batch, rows, inner = a.lhs.sizes
    assert a.rhs_transposed.sizes == [batch, a.out.sizes[2], inner]
    assert a.out.sizes[:2] == [batch, rows]
    _scaling(a.output_multiplier, a.output_shift)


def _pool(a):
    _images(a.input, a.out)
    assert a.input.sizes[:2] == a.out.sizes[:2]
    assert len(a.kernel_size) == len(a.stride) == len(a.padding) == 2


def _max_pool(a):
    _pool(a)
    _bounds(a)
    assert (a.dilation, a.ceil_mode, a.input_zero_point) == ([1, 1], False, a.output_zero_point)


def _average_pool(a):
    _pool(a)
    assert _size(a.scratch) >= 4 * a.input.sizes[1]


def _softmax(a):
    _int8(a.input, a.out)
    _contiguous(a.input, a.out)
    _scaling(a.input_multiplier, a.input_shift)
    assert (a.dim, a.output_zero_point) == (len(a.input.sizes) - 1, -128)
    assert -(2**31) < a.diff_min << a.input_shift <= 0


def _transpose(a):
    _int8(a.input, a.out)
    _contiguous(a.input, a.out)
    assert sorted(a.perm) == list(range(len(a.input.sizes)))
    # It transposes a matrix whatever `perm` says.
    assert a.perm != [0, 1]
    assert len(a.perm) <= 4


def _pad(a):
    _int8(a.input, a.out)
    _steps(a.pad_value)
    assert min(a.pre_pad + a.post_pad) >= 0
    is_image = _is_channels_last(a.input)
    (_images if is_image else _contiguous)(a.input, a.out)
    order = [0, 2, 3, 1] if is_image else range(4)
    before, after = (
        [([1] * 4 + each.sizes)[-4:][dim] for dim in order] for each in (a.input, a.out)
    )
    assert list(map(sum, zip(before, a.pre_pad, a.post_pad, strict=True))) == after


DEMANDS = {
    "quantize_per_tensor": _conversion,
    "dequantize_per_tensor": _conversion,
    "quantized_activation": _activation,
    "quantized_add": _add,
    "quantized_mul": _elementwise,
    "quantized_conv2d": _convolution,
    "quantized_depthwise_conv2d": _depthwise,
    "quantized_transpose_conv2d": _transposed,
    "quantized_linear": _linear,
    "quantized_batch_matmul": _batch_matmul,
    "quantized_max_pool2d": _max_pool,
    "quantized_avg_pool2d": _average_pool,
    "softmax": _softmax,
    "transpose": _transpose,
    "pad": _pad,
}
