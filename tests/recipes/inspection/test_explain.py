import copy
import linecache
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import Interpreter
from torch import nn

from neutron_recipes import (
    ConfigError,
    ConfigTypeError,
    CpuReason,
    HostPayload,
    ModelError,
    executorch_backend_config,
    explain,
)
from recipes.inspection import subjects
from support.programs import delegates


def test_partitions_are_in_call_order_with_their_operators():
    first, second = explain(subjects.residual().program).partitions
    assert [(each.operator, each.module) for each in first.operators] == [
        ("aten.convolution.default", "stem.0"),
        ("aten.convolution.default", "branch.0"),
        ("aten.relu.default", "branch.1"),
        ("aten.add.Tensor", ""),
    ]
    assert [(each.module, each.shape) for each in second.operators] == [("head", (1, 16, 4, 4))]
    assert [each.shape for each in (*first.inputs, *first.outputs)] == [(1, 4, 8, 8), (1, 8, 6, 6)]


def test_weight_bytes_are_int8_weights_and_int32_biases():
    _, head = explain(subjects.residual().program).partitions
    assert head.weight_bytes == 16 * 8 * 3 * 3 + 16 * 4


def test_edges_pass_through_delegates_and_quantization():
    explanation = explain(subjects.residual().program)
    (stem, _, relu, add), (head,) = (each.operators for each in explanation.partitions)
    (elu,) = explanation.cpu_operators
    assert stem.inputs == ("input0",)
    assert add.inputs == (stem.id, relu.id)
    assert (elu.inputs, head.inputs) == ((add.id,), (elu.id,))
    assert explanation.output_sources == (head.id,)


def test_a_cpu_operator_has_its_module_and_source_line():
    explanation = explain(subjects.residual().program)
    (elu,) = explanation.cpu_operators
    file, _, line = elu.source.rpartition(":")
    assert elu.module == f"gates.{subjects.MARKUP}"
    assert "self.gates[MARKUP](x)" in linecache.getline(file, int(line))
    assert not explanation.is_all_on_npu


def test_a_source_in_the_working_directory_is_relative(monkeypatch):
    program = subjects.residual().program
    monkeypatch.chdir(Path(subjects.__file__).parent)
    assert explain(program).cpu_operators[0].source.startswith("subjects.py:")


def test_a_model_of_torch_modules_alone_has_no_source():
    (partition,) = explain(subjects.channels_last().program).partitions
    assert [each.source for each in partition.operators] == [None, None]


def test_partition_tensors_agree_with_the_tflite_model():
    program = subjects.two_layouts().program
    partitions = explain(program).partitions
    layouts = {}
    for partition, delegate in zip(partitions, delegates(program), strict=True):
        litert = Interpreter(
            model_content=HostPayload.from_bytes(delegate.processed_bytes).tflite_model
        )
        slots = [*litert.get_input_details(), *litert.get_output_details()]
        for info, slot in zip((*partition.inputs, *partition.outputs), slots, strict=True):
            assert (info.scale, info.zero_point) == pytest.approx(slot["quantization"])
            assert info.dtype == slot["dtype"].__name__
            layouts[info.shape] = info.layout
    assert layouts == {subjects.CUBE: "channels_last", (1, 16): "contiguous", (1, 8): "contiguous"}


@pytest.mark.parametrize("subject", [subjects.two_layouts, subjects.channels_last])
def test_boundary_quantization_alone_counts_as_all_on_the_npu(subject):
    assert explain(subject().program).is_all_on_npu


def test_quantization_off_the_boundary_is_work_for_the_cpu():
    explanation = explain(subjects.two_methods().program, method="accumulate")
    assert not explanation.is_all_on_npu
    assert {(each.operator, each.reason) for each in explanation.cpu_operators} == {
        ("quantized_decomposed.quantize_per_tensor.default", CpuReason.NO_CONVERTER),
        ("quantized_decomposed.dequantize_per_tensor.default", CpuReason.NO_CONVERTER),
    }


def test_the_text_describes_each_partition():
    text = str(explain(subjects.residual().program))
    assert text.startswith("forward: 5 of 6 operators on the NPU, in 2 partitions, with 100% of")
    assert "1,216 bytes of weights" in text
    assert "in:  int8[1, 4, 8, 8] contiguous, scale " in text
    assert "On the CPU" not in str(explain(subjects.channels_last().program))


def test_the_method_must_be_named_if_it_is_not_clear():
    with pytest.raises(ConfigError, match=r"no method 'forward'.*'accumulate', 'filter'"):
        explain(subjects.two_methods().program)


def test_the_program_must_be_a_lowered_one():
    with pytest.raises(ConfigTypeError, match=r"EdgeProgramManager.*got Linear"):
        explain(nn.Linear(1, 1))


def test_a_program_that_to_executorch_has_rewritten_is_refused():
    program = copy.deepcopy(subjects.channels_last().program)
    program.to_executorch(executorch_backend_config())
    with pytest.raises(ModelError, match="before that call"):
        explain(program)
