"""The forms of a model, its mode, and its agreement with the input spec."""

import copy
from pathlib import Path

import pytest
import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.export import StageType, export
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

from neutron_recipes import (
    InputSpecError,
    ModelError,
    ModelInputSpec,
    executorch_backend_config,
    get_default_quantizer,
)
from support import models
from support.models import IMAGE, VECTOR, build, samples
from support.programs import (
    PTQ,
    PTQ_CPU,
    QAT_CPU,
    backends,
    cpu_operators,
    lower,
    pte,
    recipe,
    run,
    session,
    standard_export,
)

DATA = samples(VECTOR)


def captured(model, shape=VECTOR):
    return torch.export.export(model, (torch.ones(shape),))


@pytest.fixture(scope="module")
def reference():
    return session(build(models.linear), PTQ, VECTOR, calibration_data=DATA)


def saved(program):
    torch.export.save(program, "model.pt2")
    return "model.pt2"


FORMS = {
    "program": lambda program: program,
    "graph": lambda program: program.module(),
    "path": saved,
}


@pytest.mark.parametrize("form", FORMS)
def test_export_model_quantizes_a_captured_model(form):
    model = build(models.linear)
    edge = lower(FORMS[form](captured(model)), PTQ, VECTOR, calibration_data=DATA)
    assert backends(edge) == ["NeutronBackend"]
    assert cpu_operators(edge) == []


def test_a_symbolically_traced_model_is_quantized():
    edge = lower(torch.fx.symbolic_trace(models.linear()), PTQ, VECTOR)
    assert backends(edge) == ["NeutronBackend"]


@pytest.mark.parametrize("form", FORMS)
def test_the_standard_route_says_why_it_cannot_quantize_one(form):
    with pytest.raises(ModelError, match=r"would stay float.*export_model"):
        standard_export(FORMS[form](captured(models.linear())), DATA, PTQ, VECTOR)


@pytest.mark.parametrize("form", ["program", "graph"])
def test_a_quantized_model_is_lowered_as_it_is(reference, form):
    stage = StageType.TORCH_EXPORT if form == "program" else StageType.QUANTIZE
    quantized = reference.get_stage_artifacts()[stage].data["forward"]
    noise = {"calibration_data": [100 * x for (x,) in DATA]}
    expected = reference.get_pte_buffer()
    assert pte(quantized, PTQ, VECTOR, **noise) == expected
    assert standard_export(quantized, DATA, PTQ, VECTOR, **noise).get_pte_buffer() == expected


def test_lower_model_and_the_session_give_the_program_from_before_to_executorch(reference):
    lowered = lower(build(models.linear), PTQ, VECTOR, calibration_data=DATA)
    for edge in (lowered, copy.deepcopy(reference.get_edge_program_manager())):
        targets = [str(node.target) for node in edge.exported_program().graph.nodes]
        assert not any("alloc" in target for target in targets)
        assert edge.to_executorch(executorch_backend_config()).buffer == reference.get_pte_buffer()


def prepared():
    quantizer = get_default_quantizer(NeutronTargetSpec("imxrt700"), use_qat=False)
    return prepare_pt2e(captured(models.linear()).module(), quantizer)


def attention_dropout(self, x):
    return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1 * self.training)


def stochastic_depth(self, x):
    return x * x.new_empty(1, 1).bernoulli_(0.8) / 0.8 if self.training else x


def not_a_program():
    Path("text.pt2").write_text("text")
    return "text.pt2"


@pytest.mark.parametrize(
    ("model", "shape", "error", "message"),
    [
        (lambda: captured(nn.Dropout()), VECTOR, ModelError, "train mode"),
        (lambda: captured(models.linear_bn(), (2, 16)), (2, 16), ModelError, "train mode"),
        (
            lambda: captured(models.Function(attention_dropout), (1, 4, 8)),
            (1, 4, 8),
            ModelError,
            "train mode",
        ),
        (lambda: captured(models.Function(stochastic_depth)), VECTOR, ModelError, "train mode"),
        (lambda: captured(nn.RReLU()), VECTOR, ModelError, "train mode"),
        (lambda: captured(models.conv(), IMAGE).run_decompositions(), IMAGE, ModelError, "decomp"),
        (prepared, VECTOR, ModelError, "convert_pt2e"),
        (not_a_program, VECTOR, ModelError, r"text\.pt2 is not a program"),
        (lambda: "missing.pt2", VECTOR, FileNotFoundError, r"missing\.pt2"),
        (dict, VECTOR, ModelError, "empty dict"),
        (lambda: nn.ReLU, VECTOR, TypeError, "got type"),
        (lambda: captured(models.linear()), (2, 16), InputSpecError, r"\(2, 16\).*\(1, 16\)"),
        (models.TwoInTwoOut, IMAGE, InputSpecError, r"\(1, 4, 8, 8\).*forward\(image, vector\)"),
        (models.linear, (1, 15), InputSpecError, r"\(1, 15\).*forward.*16x8"),
        (models.linear, (1, 15), RuntimeError, "cannot be multiplied"),
    ],
)
def test_refused_models(model, shape, error, message):
    with pytest.raises(error, match=message):
        lower(model(), PTQ, shape)


def test_a_model_that_runs_but_cannot_be_traced_keeps_the_tracers_error():
    model = models.Function(lambda self, x: x if x.sum() > 0 else -x)
    with pytest.raises(Exception, match=r"(?i)data.dependent") as raised:
        lower(model, PTQ, VECTOR)
    assert not isinstance(raised.value, InputSpecError)


def test_control_flow_is_refused_for_the_npu_only():
    model = models.Function(
        lambda self, x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))
    )
    with pytest.raises(ModelError, match=r"control flow \(cond\)"):
        lower(model, PTQ, VECTOR)
    (output,) = run(pte(model, PTQ_CPU, VECTOR, calibration_data=DATA), DATA[0])
    torch.testing.assert_close(output, model(*DATA[0]), atol=0.05, rtol=0)


CHANNELS_LAST = ModelInputSpec(IMAGE, dim_order=torch.channels_last)


@pytest.mark.parametrize(
    ("spec", "example", "shown"),
    [
        (IMAGE, (torch.ones(2, 4, 8, 8),), r"\(1, 4, 8, 8\) float32\].*\(2, 4, 8, 8\)"),
        (IMAGE, (torch.ones(IMAGE).double(),), r"float32\].*float64"),
        (IMAGE, (torch.ones(IMAGE), 3), r"float32, int\]"),
        (IMAGE, (torch.ones(8),), r"\(8,\)"),
        (IMAGE, (torch.ones(IMAGE).mT,), "with strides"),
        (CHANNELS_LAST, (torch.ones(IMAGE),), r"channels_last\].*float32\]"),
        (IMAGE, (torch.ones(1, 8, 8, 4).movedim(3, 1),), r"float32\].*channels_last\]"),
    ],
)
def test_example_inputs_that_disagree_with_the_spec(spec, example, shown):
    with pytest.raises(InputSpecError, match=shown):
        standard_export(models.conv(), [example], PTQ, spec)


@pytest.mark.parametrize("examples", [DATA[0], list(DATA[0]), DATA[0][0], [], {"other": DATA}])
def test_example_inputs_in_the_wrong_form(examples):
    with pytest.raises(TypeError, match=r"list of input tuples, such as \[\(x,\)\]"):
        standard_export(models.linear(), examples, PTQ, VECTOR)


class Masked(models.Lookup):
    def forward(self, indices, mask):
        return self.linear(self.table(indices.view(-1) + 1).masked_fill(mask, 0))


@pytest.mark.parametrize("recipe_type", [PTQ_CPU, QAT_CPU])
def test_integer_and_boolean_inputs_stay_exact(recipe_type):
    spec = [ModelInputSpec((1, 5), torch.int64), ModelInputSpec((5, 16), torch.bool)]
    model, sample = build(Masked), (torch.tensor([[6, 0, 3, 1, 2]]), torch.rand(5, 16) < 0.5)
    (output,) = run(pte(model, recipe_type, spec, calibration_data=[sample]), sample)
    assert 0 < (output - model(*sample)).abs().max() < 0.05


def mode_dependent():
    return models.Function(
        lambda self, x: self.body(x) + (100 if self.training else 0),
        body=nn.Sequential(models.linear_bn(), nn.Dropout()),
    )


@pytest.mark.parametrize("recipe_type", [PTQ_CPU, QAT_CPU])
def test_the_standard_route_captures_in_eval_mode_and_leaves_the_model_alone(recipe_type):
    model = build(mode_dependent)
    model.body[1].eval()
    state, modes = copy.deepcopy(model.state_dict()), [each.training for each in model.modules()]
    data = DATA[:1] * 2
    buffer = standard_export(model, data, recipe_type, VECTOR).get_pte_buffer()
    assert [each.training for each in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close(run(buffer, data[0])[0], model.eval()(*data[0]), atol=0.03, rtol=0)
    assert model.train().training


def test_export_model_leaves_eval_mode_and_the_callers_buffers():
    def count_calls(self, x):
        self.calls.add_(1)
        return self.linear(x)

    model = models.Function(count_calls, linear=nn.Linear(16, 8))
    model.register_buffer("calls", torch.zeros(1))
    lower(model, PTQ_CPU, VECTOR)
    assert not model.training
    assert model.calls == 0


def test_one_recipe_serves_many_exports():
    shared = recipe(PTQ, IMAGE)
    compile_config = copy.deepcopy(shared.lowering_recipe.edge_compile_config)
    first, second = (export(build(models.preserved_ops), samples(IMAGE), shared) for _ in range(2))
    assert first.get_pte_buffer() == second.get_pte_buffer()
    assert cpu_operators(second.get_edge_program_manager()) == []
    assert shared.lowering_recipe.edge_compile_config == compile_config
