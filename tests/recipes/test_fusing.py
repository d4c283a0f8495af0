"""Neutron combined with other backends' recipes."""

import pytest
import torch
from executorch.backends.xnnpack.recipes import XNNPackRecipeType
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.pass_manager import ExportedProgramPassManager, PassManager
from executorch.export import (
    ExportRecipe,
    ExportSession,
    LoweringRecipe,
    QuantizationRecipe,
    StageType,
    export,
)
from torch import nn
from torch.fx.passes.infra.pass_base import PassResult

from neutron_recipes import CombinationError, HookError, simulate
from support import models
from support.models import IMAGE, VECTOR, build, samples
from support.programs import (
    PTQ,
    PTQ_CPU,
    QAT,
    backends,
    cpu_operators,
    delegates,
    io_dtypes,
    lower,
    operators,
    pte,
    recipe,
    run,
)
from support.reference import sgd_steps

FP32 = XNNPackRecipeType.FP32
INT8 = XNNPackRecipeType.PT2E_INT8_STATIC_PER_CHANNEL
DATA = samples(IMAGE)
VECTORS = samples(VECTOR)

needs_source_hooks = pytest.mark.skipif(
    "pre_trace_hooks" not in ExportRecipe.__dataclass_fields__, reason="new in ExecuTorch 1.6"
)


def mixed():
    return nn.Sequential(nn.Conv2d(4, 8, 3), nn.PReLU(8), nn.GELU(), nn.Conv2d(8, 8, 3))


def work(edge, backend):
    """The operators of each of the backend's partitions."""
    found = (
        operators(each.original_module) for each in delegates(edge) if each.backend_id == backend
    )
    return [each for each in found if each]


def assert_close_to_float(output):
    expected = build(mixed)(*DATA[0])
    assert 0 < (output - expected).abs().max() < 0.03 * expected.abs().max()


@pytest.mark.parametrize("other", [FP32, INT8])
def test_both_backends_get_work_and_the_numbers_are_right(other):
    combined = ExportRecipe.combine([recipe(PTQ, IMAGE), ExportRecipe.get_recipe(other)])
    edge = export(build(mixed), DATA, combined).get_edge_program_manager()
    assert work(edge, "NeutronBackend") == [
        ["aten.convolution.default", "aten.prelu.default"],
        ["aten.convolution.default"],
    ]
    assert work(edge, "XnnpackBackend") == [["aten.gelu.default"]]
    assert cpu_operators(edge) == []
    assert_close_to_float(simulate(edge, DATA[0])[0])


@pytest.mark.parametrize("other", [FP32, INT8])
def test_a_cpu_program_with_xnnpack_runs_on_the_runtime(other):
    buffer = pte(build(mixed), PTQ_CPU, IMAGE, [other], calibration_data=DATA)
    assert b"XnnpackBackend" in buffer
    assert_close_to_float(run(buffer, DATA[0])[0])


@pytest.mark.parametrize(("recipe_type", "other"), [(QAT, FP32), (PTQ_CPU, INT8)])
def test_int8_io_survives(recipe_type, other):
    edge = lower(mixed(), recipe_type, IMAGE, other, remove_quant_io_ops=True)
    assert "XnnpackBackend" in backends(edge)
    assert io_dtypes(edge) == [[torch.int8], [torch.int8]]


class Bystander(Partitioner):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def partition(self, exported_program):
        self.events.append("their partitioner")
        return PartitionResult(exported_program, {})


def test_the_other_recipes_passes_and_callbacks_run_once_and_in_order():
    events = []

    def note(name, result=lambda value: value):
        return lambda value, *_: events.append(name) or result(value)

    def edge_pass(name):
        return note(name, lambda graph: PassResult(graph, False))

    lowering = LoweringRecipe(
        partitioners=[Bystander(events)],
        edge_transform_passes=[
            lambda *_: PassManager([edge_pass("their manager")]),
            lambda *_: ExportedProgramPassManager([edge_pass("their program manager")]),
            lambda *_: [edge_pass("their edge pass")],
        ],
        edge_manager_transform_passes=[lambda _: [edge_pass("their transform")]],
    )
    has_callback = hasattr(lowering, "pre_partitioning_callback")
    if has_callback:
        lowering.pre_partitioning_callback = note("their callback")
    theirs = ExportRecipe(
        quantization_recipe=QuantizationRecipe(
            pre_prepare_passes=[note("their capture")],
            post_prepare_passes=[note("their prepare")],
            calibration_inputs_fn=lambda: events.append("their data") or DATA,
            pre_convert_passes=[note("their calibration")],
            post_convert_passes=[note("their convert")],
        ),
        lowering_recipe=lowering,
    )
    ours = recipe(
        PTQ,
        (1, 4, 8, 8),
        calibration_data=DATA,
        post_prepare_passes=note("our prepare"),
        post_calibration_passes=note("our calibration"),
        pre_partitioning_callback=lambda found, _: events.append([type(p).__name__ for p in found]),
        post_partitioning_transforms=note("our transform"),
    )
    edge = export(mixed(), DATA, ExportRecipe.combine([ours, theirs])).get_edge_program_manager()
    assert events == [
        *("their capture", "our prepare", "their prepare", "their data"),
        *("our calibration", "their calibration", "their convert"),
        ["NeutronPartitioner", "Bystander"],
        *(["their callback"] if has_callback else []),
        *("their manager", "their program manager", "their edge pass"),
        *("their partitioner", "our transform", "their transform"),
    ]
    assert "aten.prelu.default" in work(edge, "NeutronBackend")[0]


def test_partitioners_by_method_are_kept_apart():
    (xnnpack,) = ExportRecipe.get_recipe(FP32).lowering_recipe.partitioners
    theirs = ExportRecipe(lowering_recipe=LoweringRecipe(partitioners={"a": [xnnpack]}))
    edge = lower({"a": nn.GELU(), "b": nn.GELU()}, PTQ_CPU, VECTOR, [theirs])
    assert (cpu_operators(edge, "a"), cpu_operators(edge, "b")) == ([], ["aten.gelu.default"])


def test_a_failing_callback_keeps_its_name_and_cause_in_a_combination():
    def broken(partitioners, programs):
        raise KeyError("cause")

    with pytest.raises(HookError, match="broken") as raised:
        lower(models.linear(), PTQ, VECTOR, [FP32], pre_partitioning_callback=broken)
    assert isinstance(raised.value.__cause__, KeyError)


@needs_source_hooks
def test_the_other_recipes_source_transforms_and_trace_hooks_apply():
    traced = []
    theirs = ExportRecipe(
        source_transform_passes=[lambda model: model.append(nn.GELU())],
        pre_trace_hooks=[lambda method, _: traced.append(method)],
    )
    model = models.linear()
    assert cpu_operators(lower(model, PTQ, VECTOR, [theirs])) == ["aten.gelu.default"]
    assert (traced, len(model)) == (["forward"], 1)
    with pytest.raises(CombinationError, match="source_transform_in_place"):
        lower(model, QAT, VECTOR, [theirs], train_fn=sgd_steps(None, VECTOR))


# ExecuTorch 1.5 refuses them before it calls a hook of ours.
TWO_NEUTRON_RECIPES = (
    "cannot be reliably composed" if needs_source_hooks.args[0] else "only one Neutron recipe"
)


def never(*_):
    pytest.fail("The export was not refused early.")


@pytest.mark.parametrize(
    ("recipes", "advice"),
    [
        (lambda: [FP32, recipe(PTQ, VECTOR, post_prepare_passes=never)], "must come first"),
        (lambda: [INT8, recipe(PTQ_CPU, VECTOR, post_prepare_passes=never)], "must come first"),
        (lambda: [recipe(QAT, VECTOR), INT8], "conflicting 'is_qat'"),
        (lambda: [recipe(PTQ, VECTOR), recipe(PTQ_CPU, VECTOR)], TWO_NEUTRON_RECIPES),
        (lambda: [recipe(PTQ, VECTOR)] * 2, TWO_NEUTRON_RECIPES),
    ],
)
def test_combinations_that_cannot_work(recipes, advice):
    parts = [
        each if isinstance(each, ExportRecipe) else ExportRecipe.get_recipe(each)
        for each in recipes()
    ]
    with pytest.raises(ValueError, match=advice):
        export(models.linear(), VECTORS, ExportRecipe.combine(parts))


@pytest.mark.parametrize(
    ("other", "advice"),
    [
        (lambda: INT8, "use a Neutron PTQ recipe"),
        (lambda: recipe(QAT, VECTOR), "only one Neutron recipe"),
        (
            lambda: ExportRecipe(
                quantization_recipe=QuantizationRecipe(is_qat=True, train_fn=never)
            ),
            "Move it to NeutronRecipeConfig",
        ),
    ],
)
def test_combine_with_that_cannot_work(other, advice):
    with pytest.raises(CombinationError, match=advice):
        lower(models.linear(), QAT, VECTOR, [other()])


def test_a_torchao_recipe_is_refused():
    other = XNNPackRecipeType.TORCHAO_INT8_DYNAMIC_ACT_INT4_WEIGHT_PER_CHANNEL
    with pytest.raises(CombinationError, match="torchao"):
        lower(models.linear(), PTQ, VECTOR, [other])


@pytest.mark.parametrize(
    "names",
    [
        "SOURCE_TRANSFORM QUANTIZE TORCH_EXPORT TO_EDGE TO_BACKEND TO_EXECUTORCH",
        "SOURCE_TRANSFORM QUANTIZE TORCH_EXPORT TO_EDGE_TRANSFORM_AND_LOWER TO_EXECUTORCH",
        "QUANTIZE TORCH_EXPORT TO_EDGE_TRANSFORM_AND_LOWER EDGE_PROGRAM_MANAGER_TRANSFORM",
    ],
)
def test_pipelines_that_would_skip_our_steps(names):
    custom = recipe(PTQ, VECTOR)
    custom.pipeline_stages = [StageType[name] for name in names.split()]
    with pytest.raises(CombinationError, match="pipeline_stages"):
        ExportSession(models.linear(), VECTORS, custom).export()


def test_passes_outside_a_session():
    (source,) = recipe(PTQ, VECTOR).lowering_recipe.edge_transform_passes
    with pytest.raises(CombinationError, match="only in an ExportSession"):
        source("forward", None)
