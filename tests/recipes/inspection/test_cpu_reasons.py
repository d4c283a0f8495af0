import pytest
from executorch.backends.nxp.neutron_partitioner import supported_ops
from torch import nn

from neutron_recipes import CpuReason, explain
from neutron_recipes.upstream.private_names import edge_ops
from recipes.inspection import subjects
from support import models
from support.programs import PTQ_CPU, cpu_operators


class EveryReason(nn.Module):
    def __init__(self):
        super().__init__()
        self.too_wide = nn.Softmax(-1)
        self.rounding_up = nn.AvgPool2d(2, ceil_mode=True)
        self.excluded = nn.Sigmoid()
        self.float_flatten = nn.Flatten()
        self.strided = nn.ConvTranspose2d(4, 8, 3, stride=3)
        self.lone_relu = nn.ReLU()
        self.pad = nn.ReplicationPad2d(1)

    def forward(self, image, wide):
        return (
            self.too_wide(wide),
            self.rounding_up(image),
            self.excluded(image),
            self.float_flatten(image.sin()).cos(),
            self.lone_relu(self.strided(image)),
            self.pad(image),
        )


@pytest.fixture(scope="module")
def program():
    shapes = [subjects.IMAGE, (1, 4000)]
    model = models.build(EveryReason)
    # The guard would keep the wide softmax float.
    options = {"operators_not_to_delegate": "aten::sigmoid", "accuracy_guard": False}
    return subjects.make(model, shapes, **options).program


@pytest.fixture(scope="module")
def on_cpu(program):
    return {each.operator: each for each in explain(program).cpu_operators}


@pytest.mark.parametrize(
    ("operator", "module", "reason", "words"),
    [
        ("aten.sin.default", "", CpuReason.NO_CONVERTER, "no converter for aten.sin"),
        ("aten.view_copy.default", "float_flatten", CpuReason.NOT_QUANTIZED, "are quantized"),
        ("aten._softmax.default", "too_wide", CpuReason.UNSUPPORTED, "imxrt700 does not run"),
        ("aten.avg_pool2d.default", "rounding_up", CpuReason.UNSUPPORTED, "cannot express"),
        ("aten.sigmoid.default", "excluded", CpuReason.EXCLUDED, "exclude aten.sigmoid"),
        ("aten.relu.default", "lone_relu", CpuReason.REFUSED_PARTITION, "not in the partition"),
        ("aten.index.Tensor", "pad", CpuReason.NO_CONVERTER, "a part of aten.pad.default"),
    ],
)
def test_each_reason(on_cpu, operator, module, reason, words):
    assert (on_cpu[operator].module, on_cpu[operator].reason) == (module, reason)
    assert words in on_cpu[operator].detail


def test_every_cpu_operator_is_listed(program):
    listed = [each.operator for each in explain(program).cpu_operators]
    assert [name for name in listed if name.startswith("aten.")] == cpu_operators(program)


def test_refused_arguments_and_shapes_are_shown(on_cpu):
    assert "int8[1, 4000]" in on_cpu["aten._softmax.default"].arguments
    assert "ceil_mode=True" in on_cpu["aten.avg_pool2d.default"].arguments
    convolution = on_cpu["aten.convolution.default"]
    assert "weight=int8[4, 8, 3, 3]" in convolution.arguments
    assert "stride=[3, 3]" in convolution.arguments
    assert convolution.captured_as == "aten.conv_transpose2d.input"


def test_the_text_has_reason_and_arguments(program):
    text = str(explain(program))
    assert "unsupported parameters or shapes" in text
    assert "ceil_mode=True" in text


def test_a_replaced_operator_does_not_inherit_a_reason(program, monkeypatch):
    graph = program.exported_program().graph
    (node,) = (each for each in graph.nodes if each.target == edge_ops.aten.sin.default)
    monkeypatch.setattr(node, "target", edge_ops.aten.tanh.default)
    reasons = {each.operator: each.reason for each in explain(program).cpu_operators}
    assert reasons["aten.tanh.default"] == CpuReason.UNKNOWN


def test_a_refusal_that_no_check_explains_is_unknown(monkeypatch):
    class Refusing(supported_ops[edge_ops.aten.sigmoid.default]):
        @classmethod
        def is_supported(cls, *arguments):
            return False

    class WithoutParts:
        is_supported = Refusing.is_supported

    monkeypatch.setitem(supported_ops, edge_ops.aten.sigmoid.default, Refusing)
    monkeypatch.setitem(supported_ops, edge_ops.aten.tanh.default, WithoutParts)
    model = models.Function(lambda self, x: (x.sigmoid(), x.tanh()))
    sigmoid, tanh = explain(subjects.make(model, [models.VECTOR]).program).cpu_operators
    assert (sigmoid.reason, tanh.reason) == (CpuReason.UNKNOWN, CpuReason.UNKNOWN)
    assert "checks accept" in sigmoid.detail
    assert "failed" in tanh.detail


def test_a_recipe_that_delegates_nothing():
    model = nn.Sequential(nn.Sigmoid())
    program = subjects.make(model, [models.VECTOR], recipe_type=PTQ_CPU).program
    assert [each.reason for each in explain(program).cpu_operators] == [CpuReason.UNKNOWN]
    told = explain(program, recipe_type=PTQ_CPU)
    assert [each.reason for each in told.cpu_operators] == [CpuReason.EXCLUDED]


def test_a_partition_of_no_ops():
    (add,) = explain(subjects.make(models.no_op(), [subjects.IMAGE]).program).cpu_operators
    assert (add.operator, add.reason) == ("aten.add.Tensor", CpuReason.NO_OP_PARTITION)


def test_a_reshape_shares_the_reason_of_the_operator_that_it_is_quantized_with():
    model = models.Function(lambda self, x: x.tanh().sin().view(4, 4).tanh())
    sin, view = explain(subjects.make(model, [models.VECTOR]).program).cpu_operators
    assert (view.operator, view.reason) == ("aten.view_copy.default", sin.reason)
    assert view.detail == f"It is quantized as one with aten.sin.default. {sin.detail}"
