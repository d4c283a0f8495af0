import pytest
import torch
from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner
from executorch.exir import to_edge
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torchao.quantization.pt2e import ObserverBase

from neutron_recipes import HookError
from support import models
from support.models import VECTOR, build, samples
from support.programs import (
    PTQ,
    PTQ_CPU,
    QAT,
    backends,
    cpu_operators,
    lower,
    pte,
    run,
    standard_export,
)

DATA = samples(VECTOR)


def has_seen_data(graph):
    observers = [each for each in graph.modules() if isinstance(each, ObserverBase)]
    return any(each.max_val.isfinite().any() for each in observers if hasattr(each, "max_val"))


@pytest.mark.parametrize(
    ("recipe_type", "trains", "middle"),
    [
        (PTQ, False, [("calibration", True)]),
        (QAT, False, [("calibration", True)]),
        (QAT, True, ["train_fn", ("train", True)]),
    ],
)
def test_when_hooks_run(recipe_type, trains, middle):
    events = []

    def note(name):
        return [lambda graph: events.append((name, has_seen_data(graph)))]

    def train(graph):
        events.append("train_fn")
        graph(*DATA[0])

    def before_partitioning(partitioners, programs):
        events.append(([type(each) for each in partitioners], list(programs)))

    def transform(name):
        return lambda manager: events.append((name, backends(manager))) or manager

    standard_export(
        models.linear(),
        DATA,
        recipe_type,
        VECTOR,
        train_fn=train if trains else None,
        # Its trials would run the hooks again.
        accuracy_guard=False,
        post_prepare_passes=note("prepare"),
        post_train_passes=note("train"),
        post_calibration_passes=note("calibration"),
        pre_partitioning_callback=before_partitioning,
        post_partitioning_transforms=[transform("first"), transform("second")],
    )
    assert events == [
        ("prepare", False),
        *middle,
        ([NeutronPartitioner], ["forward"]),
        ("first", ["NeutronBackend"]),
        ("second", ["NeutronBackend"]),
    ]


def negate_output(graph):
    output = graph.graph.output_node()
    with graph.graph.inserting_before(output):
        negated = graph.graph.call_function(torch.ops.aten.neg.default, (output.args[0][0],))
    output.args = ((negated,),)
    return graph


class NegateOutput(PassBase):
    def call(self, graph_module):
        return PassResult(negate_output(graph_module), True)


@pytest.mark.parametrize(
    ("field", "hook"),
    [
        ("post_prepare_passes", negate_output),
        ("post_calibration_passes", NegateOutput()),
        ("post_train_passes", NegateOutput()),
    ],
)
def test_functions_and_pass_objects_change_the_program(field, hook):
    model = build(models.linear)
    trains = field == "post_train_passes"
    recipe_type = PTQ.from_flags(use_qat=trains, delegate_to_npu=False)
    options = {"train_fn": lambda graph: graph(*DATA[0])} if trains else {"calibration_data": DATA}
    (output,) = run(pte(model, recipe_type, VECTOR, **options, **{field: [hook]}), DATA[0])
    torch.testing.assert_close(output, -model(*DATA[0]), atol=0.05, rtol=0)


def test_the_callback_configures_the_partitioner_that_runs():
    def preserve_nothing(partitioners, programs):
        partitioners[0].preserve_ops = []

    model = models.preserved_ops()
    edge = lower(model, PTQ, models.IMAGE, pre_partitioning_callback=preserve_nothing)
    assert "aten.where.self" in cpu_operators(edge)


def test_a_transform_decides_the_program():
    replacement = to_edge(torch.export.export(torch.nn.ReLU(), DATA[0]))
    buffer = pte(
        models.linear(), PTQ_CPU, VECTOR, post_partitioning_transforms=lambda _: replacement
    )
    assert torch.equal(run(buffer, DATA[0])[0], DATA[0][0].relu())


def failing_hook(*arguments):
    raise KeyError("cause")


@pytest.mark.parametrize(
    "field", ["post_prepare_passes", "pre_partitioning_callback", "post_partitioning_transforms"]
)
def test_a_failing_hook_is_named_and_keeps_its_cause(field):
    with pytest.raises(HookError, match=f"failing_hook in {field}") as raised:
        standard_export(models.linear(), DATA, PTQ_CPU, VECTOR, **{field: failing_hook})
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_hook_that_returns_something_else():
    with pytest.raises(HookError, match="must return the GraphModule, but returned str"):
        lower(models.linear(), PTQ, VECTOR, post_calibration_passes=[repr])
