import pytest
import torch
from executorch.backends.xnnpack.recipes import XNNPackRecipeType
from torch import nn

from neutron_recipes import ConfigError, CpuReason, explain, verify
from neutron_recipes.graph.operators import calls, is_dequantize, is_qdq, is_quantize
from neutron_recipes.graph.provenance import layer_name
from neutron_recipes.quantization.layer_names import LayerNames
from support import hard_cases, models
from support.models import Function, build
from support.programs import PTQ, PTQ_CPU, QAT_CPU, pte, run, session
from support.quantizing import accuracy, float_layers, predictions, quantized, sqnr

SAMPLES = torch.randn(8, 8, 8, generator=torch.Generator().manual_seed(0))


class Signals(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(8, 16, 3, padding=1), nn.BatchNorm1d(16), nn.ReLU())
        self.blocks = nn.ModuleList([nn.Conv1d(16, 16, 1, groups=2), nn.Conv1d(16, 16, 1)])
        self.act = nn.Hardswish()
        self.head = nn.Linear(128, 8)

    def forward(self, x):
        y = self.stem(x)
        y = self.blocks[1](self.act(self.blocks[0](y))) + y
        return self.head(y.flatten(1))


@pytest.fixture(scope="module")
def model():
    return build(Signals).eval()


@pytest.fixture(scope="module")
def captured(model):
    return torch.export.export(model, (SAMPLES[:1],), strict=True).module(check_guards=False)


def test_it_wins_back_what_nothing_else_does(plain):
    model, calibration, test = hard_cases.with_large_offset(plain)
    assert accuracy(quantized(model, calibration), *test) < 60
    assert accuracy(quantized(model, calibration, keep_float="0"), *test) == accuracy(model, *test)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["stem.1"], {"stem.0"}),
        (["blocks.0"], {"blocks.0"}),
        (["blocks", "add"], {"blocks.0", "blocks.1"}),
        (["*.1", "input0", "h*"], {"stem.0", "blocks.1", "head"}),
    ],
)
def test_only_the_named_layers_stay_float(model, entries, expected):
    graph = quantized(model, SAMPLES, keep_float=entries, equalize=True, correct_bias=True)
    assert float_layers(graph) == expected
    assert sqnr(model, graph, SAMPLES) > 30


def test_nothing_is_rounded_between_float_layers(plain):
    graph = quantized(plain.model, plain.calibration[:4], keep_float=["0", "2", "6"])
    assert not any(map(is_qdq, graph.graph.nodes))


def test_int8_layers_that_shared_a_float_layers_range_get_their_own():
    def forward(self, x):
        y = self.a(x)
        return torch.cat([self.b(x), y], 1).amax(2), torch.maximum(y.abs(), y)

    members = {"a": nn.Linear(8, 8), "b": nn.Linear(8, 8)}
    model = Function(
        lambda self, x: torch.cat([e.flatten(1) for e in forward(self, x)], 1), **members
    )
    for name in members:
        graph = quantized(model, SAMPLES, keep_float=name)
        assert float_layers(graph) == {name}
        assert sqnr(model, graph, SAMPLES) > 30


def test_with_qat():
    model = build(Signals).eval()
    # One sample, because QAT that does not train takes its ranges from the first.
    graph = quantized(model, SAMPLES[:1], QAT_CPU, keep_float="stem")
    assert float_layers(graph) == {"stem.0"}
    assert sqnr(model, graph, SAMPLES[:1]) > 30


def test_a_typo_gets_a_suggestion(model, captured):
    with pytest.raises(ConfigError, match=r"no layer 'block\.1'\. Did you mean 'blocks\.1'\?"):
        quantized(model, SAMPLES, keep_float="block.1")
    with pytest.raises(ConfigError, match=r"It calls stem, stem\.0"):
        LayerNames(captured).select("zzz*", "forward")


def test_on_the_cpu_and_under_every_name_that_is_printed(model, captured):
    kept = ["act", "add", "head"]
    export = session(model, PTQ, (1, 8, 8), calibration_data=SAMPLES, keep_float=kept)
    explanation, verification = explain(export), verify(export, model, SAMPLES[:2])
    assert verification.sqnr_db > 30
    excluded = [each for each in explanation.cpu_operators if each.reason == CpuReason.EXCLUDED]
    assert {each.module for each in excluded} == {"act", "", "head"}
    assert "aten.hardswish.default" not in {each.operator for each in excluded}
    on_npu = [each for part in explanation.partitions for each in part.operators]
    convolutions = [each.module for each in on_npu if "convolution" in each.operator]
    assert convolutions == ["stem.0", "blocks.0", "blocks.0", "blocks.1"]

    names = LayerNames(captured)
    printed = [layer.name for layer in verification.layers]
    printed += [each.module for each in (*on_npu, *explanation.cpu_operators) if each.module]
    printed += [layer_name(node) for node in captured.graph.nodes if node.users]
    assert all(names.select(name, "forward") for name in printed)


@pytest.mark.slow
def test_a_float_layer_runs_on_the_real_runtime(model):
    program = pte(model, PTQ_CPU, (1, 8, 8), calibration_data=SAMPLES, keep_float="blocks")
    (actual,) = run(program, [SAMPLES[:1]])
    torch.testing.assert_close(actual, predictions(model, SAMPLES[:1]), atol=0.03, rtol=0)


@pytest.mark.slow
def test_by_method_and_beside_xnnpack(model):
    methods = {"first": model, "second": build(lambda: nn.Sequential(nn.Linear(8, 8)))}
    options = {"keep_float": {"first": "head", "second": ()}, "equalize": True}
    others = [XNNPackRecipeType.FP32]
    export = session(methods, PTQ, (1, 8, 8), others, calibration_data=SAMPLES, **options)
    taken = {each.module for each in explain(export, method="first").cpu_operators if each.backend}
    assert taken == {"head"}
    assert explain(export, method="second").is_all_on_npu
    assert verify(export, methods, SAMPLES, method="first").sqnr_db > 30


def test_a_pool_that_meets_no_float_layer_stays_int8():
    def forward(self, x):
        return self.b(self.a(x)), nn.functional.max_pool2d(x, 2)

    model = models.Function(forward, a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1))
    graph = quantized(model, torch.randn(4, 4, 8, 8), keep_float="b")
    (pool,) = (node for node in graph.graph.nodes if calls(node, "max_pool2d"))
    assert is_dequantize(pool.args[0])
    assert all(map(is_quantize, pool.users))
