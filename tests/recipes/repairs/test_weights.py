import pytest
import torch
from torch import nn
from torch.nn import functional as F

from neutron_recipes.graph.operators import calls
from support.faults import FaultTests, case, conv, linear, norm
from support.judging import program_sqnr
from support.models import IMAGE, VECTOR
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU, session
from support.reference import sgd_steps


class TestSharedLayer(FaultTests):
    kind = "shared_layer"
    wrong = {
        "two_inputs": case(
            lambda m, x: m.bn(m.a(x)) + m.bn(m.a(x.relu())), a=conv(bias=False), bn=norm()
        ),
        "two_norms": case(
            lambda m, x: m.bn(m.a(x)) + m.other(m.a(x.relu())), a=conv(), bn=norm(), other=norm()
        ),
        "linear": case(
            lambda m, x: m.fc(m.bn(m.fc(x))),
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
    }
    sound = {
        "no_norm": case(lambda m, x: m.a(m.a(x).relu()), a=conv(bias=False)),
    }


@pytest.mark.slow
def test_training_keeps_the_calls_tied():
    wrong = TestSharedLayer.wrong["two_norms"]
    model = wrong.build()
    before = model.a.weight.clone()
    exported = session(model, QAT, IMAGE, train_fn=sgd_steps(None, (8, *IMAGE[1:]), steps=20))
    assert not torch.equal(model.a.weight, before)
    assert program_sqnr(exported, model, wrong.data) > 20


class TestSharedBatchNormInput(FaultTests):
    kind = "shared_batch_norm_input"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "conv": case(lambda m, x: m.bn(y := m.a(x)) + y, a=conv(), bn=norm()),
        "linear": case(
            lambda m, x: m.bn(y := m.fc(x)) + y,
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
        "two_norms": case(
            lambda m, x: m.bn(y := m.a(x)) + m.other(y), a=conv(), bn=norm(), other=norm()
        ),
    }
    sound = {
        "residual": case(lambda m, x: m.bn(m.a(x)) + x, a=conv(), bn=norm()),
    }


@pytest.mark.slow
def test_qat_does_not_have_it():
    wrong = TestSharedBatchNormInput.wrong["conv"]
    assert program_sqnr(wrong.export(QAT), wrong.build(), wrong.data[:1]) > 28


def with_a_dead_channel():
    """As weight decay leaves them, once BatchNorm is folded."""
    layer = conv()()
    layer.weight.data[0] *= 1e-7
    layer.bias.data[0] = 3
    return layer


class TestBiasOverflow(FaultTests):
    kind = "bias_overflow"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "dead_channel": case(lambda m, x: m.a(x), a=with_a_dead_channel, scale=0.1),
        "tiny_inputs": case(
            lambda m, x: m.fc(x), fc=linear(), shape=VECTOR, scale=1e-7, is_precaution=True
        ),
    }
    sound = {
        "ordinary": case(lambda m, x: m.a(x), a=conv(), scale=0.1),
    }


class TestRunTimeWeights(FaultTests):
    kind = "run_time_weights"
    has_old_bytes = False
    # These run on ExecuTorch's own kernels.
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {"correlation": case(lambda m, x: F.conv2d(x, m.a(x)[:, :, :2, :2]), a=conv())}
    sound = {"of_constants": case(lambda m, x: F.conv2d(x, m.a.weight.abs()), a=conv())}

    def assert_wrong(self, exported, wrong, recipe_type):
        """The runtime would abort the process."""
        graph = exported.get_edge_program_manager().exported_program().graph
        (node,) = (each for each in graph.nodes if calls(each, "quantize_per_channel"))
        assert node.args[1].meta["val"].dtype == torch.float32
