"""What the pipeline promises beyond one export's bytes."""

import copy
import dataclasses
import gc
import inspect
import pickle
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.nxp import nxp_backend
from executorch.export import ExportRecipe, LoweringRecipe, QuantizationRecipe, StageType, export

from neutron_recipes import (
    CombinationError,
    NeutronRecipeConfig,
    get_calibration_inputs_fn_from_dataset_dir,
)
from neutron_recipes.graph.preserved_ops import PRESERVED_OPS
from neutron_recipes.quantization.record import record_of
from neutron_recipes.upstream.private_names import overwrite
from support import models
from support.judging import program_sqnr
from support.models import IMAGE, VECTOR, build, samples
from support.programs import PTQ, PTQ_CPU, backends, cpu_operators, pte, recipe, session
from support.reference import old

DATA = samples(VECTOR)


def test_export_model_never_searches_the_call_stack(monkeypatch):
    monkeypatch.delattr("neutron_recipes.upstream.session.running_session")
    model = build(models.linear)
    assert program_sqnr(session(model, PTQ, VECTOR, calibration_data=DATA), model, DATA) > 30


def test_a_partner_that_transforms_in_place_combines():
    partner = ExportRecipe(source_transform_in_place=True)
    expected = pte(build(models.linear), PTQ, VECTOR, calibration_data=DATA)
    assert pte(build(models.linear), PTQ, VECTOR, [partner], calibration_data=DATA) == expected
    # ExecuTorch's own `combine` wants the two to agree, and says so.
    own = recipe(PTQ, VECTOR)
    with pytest.raises(ValueError, match="conflicting 'source_transform_in_place'") as raised:
        ExportRecipe.combine([own, partner])
    assert "Neutron recipe" not in str(raised.value)
    own.source_transform_in_place = True
    combined = ExportRecipe.combine([own, partner])
    assert export(build(models.linear), DATA, combined).get_pte_buffer() == expected


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_configs_and_recipes_can_be_copied(clone):
    Path("data").mkdir()
    np.save("data/0.npy", torch.cat([x for (x,) in samples(IMAGE)]).numpy())
    options = {
        "operators_not_to_delegate": [torch.ops.aten.relu.default, "aten::prelu"],
        "get_calibration_inputs_fn": get_calibration_inputs_fn_from_dataset_dir("data"),
    }
    config = NeutronRecipeConfig(IMAGE, **options)
    assert clone(config).exclusions == config.exclusions
    original = recipe(PTQ, IMAGE, **options)
    first, second = (
        export(build(models.conv), samples(IMAGE), each) for each in (clone(original), original)
    )
    assert first.get_pte_buffer() == second.get_pte_buffer()
    assert cpu_operators(first.get_edge_program_manager()) == ["aten.relu.default"]


@pytest.mark.parametrize(
    "run",
    [
        lambda model: pte(model, PTQ, VECTOR, calibration_data=DATA),
        lambda model: export(model, DATA, recipe(PTQ_CPU, VECTOR)),
    ],
)
def test_an_export_frees_its_model(run):
    def count_weights():
        gc.collect()
        kinds = (torch.Tensor, torch.nn.Parameter)
        return sum(type(each) in kinds and each.shape == (13, 16) for each in gc.get_objects())

    gc.freeze()  # What earlier tests have left is slow to search, and not this export's.
    model = torch.nn.Linear(16, 13)
    weight = weakref.ref(model.weight)
    run(model)
    assert count_weights() >= 1
    del model
    assert (count_weights(), weight()) == (0, None)


@pytest.mark.parametrize("is_captured", [False, True])
def test_replacing_the_recipes_last_passes_leaves_no_placeholder(is_captured):
    model = build(models.linear)
    expected = session(model, PTQ, VECTOR, calibration_data=DATA)
    given = expected.get_exported_program() if is_captured else model
    changed, calls = recipe(PTQ, VECTOR), []
    changed.lowering_recipe.edge_manager_transform_passes = [
        lambda edge: calls.append(backends(edge))
    ]
    assert export(given, DATA, changed).get_pte_buffer() == expected.get_pte_buffer()
    assert calls == [["NeutronBackend"]]
    changed.lowering_recipe.edge_manager_transform_passes = None
    with pytest.raises(CombinationError, match="edge_manager_transform_passes"):
        export(given, DATA, changed)


def test_the_session_has_every_stage_and_its_delegation_info(capsys):
    exported = session(models.linear(), PTQ, VECTOR)
    assert {StageType.QUANTIZE, StageType.EDGE_PROGRAM_MANAGER_TRANSFORM} < set(
        exported.get_stage_artifacts()
    )
    exported.print_delegation_info()
    assert "Total delegated subgraphs: 1" in capsys.readouterr().out


def test_a_session_that_exports_again_reports_only_that_export():
    model = build(models.linear)
    data = [(torch.zeros(VECTOR),)] * 4
    exported = session(model, PTQ_CPU, VECTOR, get_calibration_inputs_fn=lambda _: data)
    assert record_of(exported.get_edge_program_manager().exported_program()).findings
    data = DATA
    exported.export()
    assert record_of(exported.get_edge_program_manager().exported_program()).findings == ()
    assert program_sqnr(exported, model, DATA) > 30


def test_a_private_name_that_is_gone_is_not_written_in_silence():
    with pytest.raises(AttributeError, match="no '_partitioners' in this ExecuTorch"):
        overwrite(LoweringRecipe(), "_partitioners", [])


@pytest.mark.parametrize(
    ("kind", "applied"),
    [
        (
            QuantizationRecipe,
            {
                *("quantizers", "ao_quantization_configs", "is_qat", "dynamic_batch_size"),
                *("calibration_inputs_fn", "train_fn", "pre_prepare_passes"),
                *("post_prepare_passes", "pre_convert_passes", "post_convert_passes"),
            },
        ),
        (
            LoweringRecipe,
            {
                *("partitioners", "edge_transform_passes", "edge_manager_transform_passes"),
                *("edge_compile_config", "pre_partitioning_callback"),
            },
        ),
    ],
)
def test_we_apply_every_field_of_another_recipe(kind, applied):
    """Our stages replace the stock ones, so a new field of ExecuTorch's needs code of ours."""
    assert {field.name for field in dataclasses.fields(kind)} <= applied


def test_our_preserved_operators_are_the_old_pipelines():
    if hasattr(nxp_backend, "default_preserve_ops"):
        assert set(PRESERVED_OPS) == set(nxp_backend.default_preserve_ops)
    else:
        source = inspect.getsource(old.to_quantized_edge_program)
        assert set(re.findall(r"torch\.ops\.(aten\.\w+\.\w+)", source)) == set(
            map(str, PRESERVED_OPS)
        )
