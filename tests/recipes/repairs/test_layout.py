import torch
from executorch import version
from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.judging import program_sqnr
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU


def attend(m, x, **options):
    return F.scaled_dot_product_attention(m.a(x), x, x, **options)


class TestAttentionLayout(FaultTests):
    kind = "attention_layout"
    has_old_bytes = False
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {
        "flatten": case(lambda m, x: attend(m, x).flatten(1), a=conv()),
        "later": case(lambda m, x: (attend(m, x, is_causal=True) + x).view(4, 64), a=conv()),
        "twice": case(lambda m, x: attend(m, attend(m, x) + x).reshape(4, 64), a=conv(bias=False)),
    }
    sound = {
        "joined_heads": case(lambda m, x: attend(m, x).transpose(1, 2).reshape(1, 8, 32), a=conv())
    }


class TestPermuteFormat(FaultTests):
    kind = "permute_format"
    recipe_types = (PTQ, QAT)
    wrong = {
        "before_the_cpu": case(
            lambda m, x: m.a(F.elu(y := m.b(x).transpose(2, 3))) + y, a=conv(), b=conv(), on_cpu=1
        ),
        "mean": case(
            lambda m, x: (y := m.a(x).transpose(1, 3)).mean((2, 3)) + m.b(y).amax((2, 3)),
            a=conv(),
            b=lambda: nn.Conv2d(8, 8, 1),
            second=0.9,
        ),
        "kept_mean": case(
            lambda m, x: m.a((y := x.transpose(2, 3)) - y.mean((2, 3), keepdim=True)), a=conv()
        ),
    }
    sound = {
        "between": case(lambda m, x: m.b(m.a(x).transpose(2, 3)), a=conv(), b=conv()),
        "last": case(lambda m, x: m.a(x).permute(0, 2, 3, 1), a=conv()),
    }


def orders_with_one_channel(exported):
    """Of the tensors that the saved program passes to or takes from the NPU."""
    (plan,) = exported.get_executorch_program().execution_plan
    calls = [each.instr_args for each in plan.chains[0].instructions]
    tensors = [
        plan.values[index].val
        for call in calls
        if hasattr(call, "delegate_index")
        for index in call.args
    ]
    return {tuple(each.dim_order) for each in tensors if each.sizes[1] == 1}


class TestDelegateLayout(FaultTests):
    kind = "delegate_layout"
    recipe_types = (PTQ, QAT)
    wrong = {
        "grey_input": case(
            lambda m, x: m.a(x),
            a=lambda: nn.Conv2d(1, 4, 3),
            shape=(1, 1, 8, 8),
            channels_last=True,
        ),
        "grey_output": case(lambda m, x: m.a(x), a=lambda: nn.Conv2d(4, 1, 3), channels_last=True),
        "between_partitions": case(
            lambda m, x: m.b(F.elu(m.a(x))),
            a=lambda: nn.Conv2d(4, 1, 3),
            b=lambda: nn.Conv2d(1, 4, 3),
            channels_last=True,
            on_cpu=2,
        ),
    }
    sound = {
        "colour": case(lambda m, x: m.a(x), a=conv(), channels_last=True),
    }

    def assert_right(self, exported, wrong, recipe_type):
        super().assert_right(exported, wrong, recipe_type)
        assert orders_with_one_channel(exported) == {(0, 1, 2, 3)}

    def assert_wrong(self, exported, wrong, recipe_type):
        """The host runs any order, and only Neutron's runtime refuses this one."""
        # With one channel, ExecuTorch 1.5 spells the order of channels-last strides otherwise.
        channels_last = (0, 2, 1, 3) if version.__version__.startswith("1.5") else (0, 2, 3, 1)
        assert orders_with_one_channel(exported) == {channels_last}


class TestCpuLayout(FaultTests):
    kind = "cpu_layout"
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {
        "cat": case(lambda m, x: torch.cat([m.a(x), x], 1), a=conv(), channels_last=True),
        "slice": case(lambda m, x: m.a(x)[:, :2], a=conv(), channels_last=True),
        "softmax": case(lambda m, x: m.a(x).softmax(1), a=conv(), channels_last=True),
        "number": case(lambda m, x: m.a(x) + 1, a=conv(), channels_last=True),
        "one_channel": case(
            lambda m, x: F.pixel_unshuffle(F.pixel_shuffle(m.a(x), 2), 2),
            a=conv(),
            channels_last=True,
        ),
        "pad": case(
            lambda m, x: F.pad(m.a(x), (1, 1), value=1.0).flip(1), a=conv(), channels_last=True
        ),
    }
    sound = {
        "residual": case(
            lambda m, x: F.max_pool2d(m.a(x).relu() + x, 2).mean((2, 3)),
            a=conv(),
            channels_last=True,
        ),
    }


def test_channels_last_weights_on_a_contiguous_input():
    wrong = case(
        lambda m, x: m.a(x),
        a=lambda: nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last),
    )
    assert program_sqnr(wrong.export(PTQ_CPU), wrong.build(), wrong.data) > 28
