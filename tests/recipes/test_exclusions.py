"""`operators_not_to_delegate`."""

import pytest
import torch
from executorch.exir.dialects._ops import ops as exir_ops
from torch import nn

from neutron_recipes import ConfigError, NeutronRecipeConfig
from neutron_recipes.options.exclusions import parse_exclusions
from support import models
from support.models import IMAGE, VECTOR
from support.programs import PTQ, backends, cpu_operators, lower, session

aten = torch.ops.aten


def linear_and_add():
    return models.Function(lambda self, x: self.linear(x) + x, linear=nn.Linear(16, 16))


def test_an_old_spelling_keeps_its_meaning_and_logs_what_else_it_takes(caplog):
    edge = lower(linear_and_add(), PTQ, VECTOR, operators_not_to_delegate="aten::add")
    assert {"aten.add.Tensor", "aten.addmm.default"} <= set(cpu_operators(edge))
    assert "excludes aten.add, aten.addmm" in caplog.text


def test_a_full_name_matches_exactly_and_an_absent_operator_is_logged(caplog):
    names = ["aten.add.Tensor", "aten::tanh"]
    edge = lower(linear_and_add(), PTQ, VECTOR, operators_not_to_delegate=names)
    assert cpu_operators(edge) == ["aten.add.Tensor"]
    assert "'aten::tanh' matches no operator" in caplog.text
    assert "'aten.add.Tensor'" not in caplog.text


@pytest.mark.parametrize(
    ("name", "on_cpu", "on_npu"),
    [
        ("aten::conv2d", "aten.convolution.default", "aten.addmm.default"),
        ("aten::linear", "aten.addmm.default", "aten.convolution.default"),
    ],
)
def test_operators_as_the_model_writes_them(name, on_cpu, on_npu):
    edge = lower(models.reshapes_by_batch(), PTQ, IMAGE, operators_not_to_delegate=[name])
    assert on_cpu in cpu_operators(edge)
    assert on_npu not in cpu_operators(edge)


def test_preserved_operators_can_be_excluded(caplog):
    names = ["aten::prelu", "aten::pad", aten.hardswish.default]
    program = session(models.preserved_ops(), PTQ, IMAGE, operators_not_to_delegate=names)
    edge = program.get_edge_program_manager()
    parts = {"aten.where.self", "aten.constant_pad_nd.default", "aten.clamp.default"}
    assert parts <= set(cpu_operators(edge))
    assert backends(edge) == ["NeutronBackend"] * 2
    assert "operators_not_to_delegate" not in caplog.text


@pytest.mark.parametrize(
    ("entry", "operator"),
    [
        (aten.add.Tensor, "aten.add.Tensor"),
        (aten.add, "aten.add"),
        (exir_ops.edge.aten.add.Tensor, "aten.add.Tensor"),
        ("torch.ops.aten.add.Tensor", "aten.add.Tensor"),
        ("aten::add.Tensor", "aten.add.Tensor"),
        ("aten::softmax", "aten.softmax"),
        ("linear", "aten.linear"),
        ("aten_gelu_default", "aten.gelu.default"),
    ],
)
def test_exact_spellings(entry, operator):
    config = NeutronRecipeConfig(IMAGE, operators_not_to_delegate=entry)
    (exclusion,) = config.exclusions
    assert (exclusion.operator, exclusion.fragment) == (operator, None)


@pytest.mark.parametrize(
    "entry",
    ["aten::convolution", "convolution", "aten_relu_default", "aten_add_tensor_2", "sample"],
)
def test_spellings_that_executorch_matches_itself(entry):
    (exclusion,) = parse_exclusions([entry])
    assert exclusion.fragment == entry.replace("::", "_")


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("aten::convolutoin", "Did you mean 'aten::convolution'"),
        ("aten.relu.defualt", "Did you mean 'aten::relu'"),
        ("Sigmoid", "Did you mean 'aten::sigmoid'"),
        ("aten::conv1d", "Write 'aten::convolution'"),
        ("???", "Known: .*aten::addmm"),
    ],
)
def test_unknown_names(entry, advice):
    with pytest.raises(ConfigError, match=advice):
        NeutronRecipeConfig(IMAGE, operators_not_to_delegate=[entry])


@pytest.mark.parametrize("entry", [nn.Conv2d, torch.relu, 3])
def test_other_objects_are_refused(entry):
    with pytest.raises(TypeError, match="operators_not_to_delegate takes names"):
        NeutronRecipeConfig(IMAGE, operators_not_to_delegate=entry)
