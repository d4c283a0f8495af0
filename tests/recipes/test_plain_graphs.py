"""The shortcuts for plain graphs save tracing, and change no byte."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn import functional as F

from neutron_recipes import NXPRecipeType
from neutron_recipes.lowering import plain_graphs
from support import generator, models
from support.judging import program_sqnr
from support.models import IMAGE, Function, build, samples
from support.programs import PTQ, pte, session

COUNT, IN_CI = 80, 2
PLAIN_BLOCKS = (
    *("conv", "pointwise", "depthwise", "conv_bn_relu", "conv_bn_relu6", "conv_sigmoid", "linear"),
    *("linear_2d", "dropout", "hardswish", "hardtanh", "tanh", "swish", "softmax", "max_pool"),
    *("avg_pool", "centre", "add", "sub", "cat_conv", "times", "plus", "excite", "siamese"),
    "add_in_place",
)
PLAIN_HEADS = ("none", "classifier", "probabilities")


def without_shortcuts():
    return mock.patch.object(plain_graphs, "is_plain", return_value=False)


def test_a_plain_graph_meets_dynamo_once_and_is_decomposed_once(mocker):
    model, data = build(models.conv), samples(IMAGE)
    export = mocker.spy(torch.export, "export")
    decompose = mocker.spy(ExportedProgram, "run_decompositions")
    exported = session(model, PTQ, IMAGE, calibration_data=data)
    assert [call.kwargs["strict"] for call in export.call_args_list] == [True, False]
    assert decompose.call_count == 1
    assert program_sqnr(exported, model, data) > 30


@pytest.mark.parametrize(
    ("forward", "is_plain"),
    [
        (lambda self, x: self.conv(x).add_(x).relu_(), True),
        (lambda self, x: self.conv(x.relu_()), False),
        (lambda self, x: self.conv(x).view(1, -1).relu_(), False),
        # Made functional, it is an operator that Neutron takes whole.
        (lambda self, x: F.hardswish(self.conv(x), inplace=True), False),
        (lambda self, x: F.gelu(self.conv(x)), False),
    ],
)
def test_which_graphs_are_plain(forward, is_plain):
    program = torch.export.export(Function(forward, conv=nn.Conv2d(4, 4, 1)), samples(IMAGE)[0])
    assert plain_graphs.is_plain(program.graph_module) == is_plain


@pytest.mark.parametrize(
    "index",
    [pytest.param(each, marks=() if each < IN_CI else pytest.mark.slow) for each in range(COUNT)],
)
def test_generated_models_keep_their_bytes(index):
    blueprint = generator.blueprints(COUNT, 0, PLAIN_BLOCKS, PLAIN_HEADS)[index]
    print(blueprint)
    recipe_type = NXPRecipeType.from_flags(
        use_qat=blueprint.qat, delegate_to_npu=blueprint.delegates
    )

    def export():
        data = blueprint.samples(4)
        return pte(blueprint.build(), recipe_type, blueprint.spec, calibration_data=data)

    with without_shortcuts():
        expected = export()
    assert export() == expected
