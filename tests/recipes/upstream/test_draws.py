"""Our QAT preparation, and its replay, leave the random stream where the stock steps do."""

import pytest
import torch
from executorch.backends.nxp.aten_passes.simulated_linear_bn_fusion_passes import (
    AddSimulatedLinearBatchNormFusionQATPass,
    RemoveSimulatedLinearBatchNormFusionQATPass,
)
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e

from neutron_recipes.quantization import steps
from neutron_recipes.quantization.qat import QatModes
from neutron_recipes.upstream import draws
from support.models import CASES, build, samples


def stock(graph, quantizer):
    graph = AddSimulatedLinearBatchNormFusionQATPass()(prepare_qat_pt2e(graph, quantizer))[0]
    RemoveSimulatedLinearBatchNormFusionQATPass()(move_exported_model_to_eval(graph))


def ours(graph, quantizer):
    prepared = steps.prepare(graph, quantizer, is_qat=True)
    steps.fold_linear_batch_norm(QatModes(None).set_mode(prepared, training=False))


def replayed(graph, quantizer):
    draws.as_qat_does_before_calibrating(quantizer.transform_for_annotation(graph))


@pytest.mark.parametrize("case", ["linear", "linear_bn", "conv_bn_dropout"])
def test_the_next_random_numbers(case):
    factory, shape = CASES[case]
    program = torch.export.export(build(factory).eval(), samples(shape)[0])

    def numbers_after(way):
        graph = program.module(check_guards=False)
        quantizer = NeutronQuantizer(NeutronTargetSpec("imxrt700"), is_qat=True)
        torch.manual_seed(0)
        way(graph, quantizer)
        return torch.rand(4).tolist()

    assert numbers_after(ours) == numbers_after(replayed) == numbers_after(stock)
    assert numbers_after(lambda *_: None) != numbers_after(replayed)
