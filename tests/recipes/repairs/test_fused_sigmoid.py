import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from torch import nn

from neutron_recipes import (
    explain,
    get_default_quantizer,
)
from support.faults import FaultTests, case, conv, linear, norm
from support.judging import kinds, program_sqnr
from support.models import VECTOR, samples
from support.programs import (
    PTQ,
    lower,
)


class TestFusedSigmoid(FaultTests):
    kind = "fused_sigmoid"
    wrong = {
        "linear": case(lambda m, x: m.fc(x).sigmoid(), fc=linear(), shape=VECTOR, scale=3),
        "after_norm": case(
            lambda m, x: m.b(m.bn(m.a(x)).tanh()), a=conv(), bn=norm(), b=conv(), scale=2
        ),
        "after_cat": case(
            lambda m, x: torch.cat([m.a(x), m.b(x)], 1).sigmoid(), a=conv(), b=conv(), scale=3
        ),
    }
    sound = {
        "after_add": case(lambda m, x: (m.a(x) + x).sigmoid(), a=conv()),
        "relu": case(lambda m, x: m.fc(x).relu(), fc=linear(), shape=VECTOR),
    }


def test_the_finding_names_the_layer():
    model = nn.Sequential(nn.Linear(16, 8), nn.Sigmoid())
    (finding,) = explain(lower(model, PTQ, VECTOR, calibration_data=samples(VECTOR))).findings
    assert (finding.kind, finding.layer, finding.repaired) == (
        "fused_sigmoid",
        "'1' (sigmoid)",
        True,
    )


def test_a_users_quantizer_keeps_its_annotations(caplog):
    wrong = TestFusedSigmoid.wrong["linear"]
    exported = wrong.export(
        PTQ, get_quantizer_fn=lambda: get_default_quantizer(NeutronTargetSpec("imxrt700"), False)
    )
    assert kinds(exported, repaired=False) >= {"fused_sigmoid"}
    assert program_sqnr(exported, wrong.build(), wrong.data) < 15
    assert "leave out get_quantizer_fn" in caplog.text
