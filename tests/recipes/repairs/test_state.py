import torch
from torch import nn

from neutron_recipes import explain
from support.faults import FaultTests, case
from support.judging import program_sqnr
from support.models import VECTOR
from support.programs import (
    PTQ,
    PTQ_CPU,
    QAT_CPU,
    session,
)


def adds_up(m, x):
    m.h.copy_(m.h + x)
    return m.h.relu()


class TestState(FaultTests):
    kind = "state"
    # QAT needs training to follow a state that grows; see below.
    recipe_types = (PTQ_CPU, PTQ)
    wrong = {
        "ones": case(adds_up, h=lambda: nn.Buffer(torch.ones(VECTOR)), shape=VECTOR, on_cpu=2),
    }
    sound = {
        "constant": case(
            lambda m, x: m.h + x, h=lambda: nn.Buffer(torch.ones(VECTOR)), shape=VECTOR
        ),
    }


def test_training_changes_neither_the_callers_state_nor_the_programs():
    wrong = TestState.wrong["ones"]
    model = wrong.build()
    exported = session(
        model, QAT_CPU, VECTOR, train_fn=lambda graph: [graph(*x) for x in wrong.data]
    )
    assert torch.equal(model.h, torch.ones(VECTOR))
    assert program_sqnr(exported, model, wrong.data[:1]) > 28


def test_a_state_of_zeros_is_stored_too():
    zeros = case(adds_up, h=lambda: nn.Buffer(torch.zeros(VECTOR)), shape=VECTOR)
    exported = zeros.export(PTQ_CPU)
    (plan,) = exported.get_executorch_program().execution_plan
    tensors = [each.val for each in plan.values if hasattr(each.val, "allocation_info")]
    assert any(each.allocation_info and each.data_buffer_idx for each in tensors)
    assert explain(exported).findings[0].layer == "'h'"
