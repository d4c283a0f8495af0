import pytest
from torch import nn
from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import (
    PTQ,
    QAT,
)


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

    @pytest.mark.slow
    def test_the_old_order_is_the_one_that_the_runtime_refuses(self):
        exported = self.wrong["grey_input"].export(PTQ, keep_old_bytes=True)
        (order,) = orders_with_one_channel(exported)
        assert order != (0, 1, 2, 3)
