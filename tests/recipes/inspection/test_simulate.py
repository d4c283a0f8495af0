import dataclasses

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from neutron_recipes import (
    ConfigTypeError,
    HostPayload,
    InputSpecError,
    ModelError,
    Simulator,
    explain,
    export_model,
    simulate,
    verify,
)
from recipes.inspection import subjects
from support import models
from support.programs import PTQ_CPU, delegates, run


def quantized(sample, infos):
    return [
        tensor
        if info.scale is None
        else (tensor / info.scale + info.zero_point).round().clamp(-128, 127).to(torch.int8)
        for tensor, info in zip(sample, infos, strict=True)
    ]


def steps_from_the_cpu_program(subject):
    """The largest difference from the NO_DELEGATE program on ExecuTorch's runtime."""
    config = dataclasses.replace(subject.config, remove_quant_io_ops=True)
    cpu = export_model(subject.model, PTQ_CPU, config)
    int8, own = explain(cpu), explain(subject.program)
    simulator, steps = Simulator(subject.program), []
    for sample in subject.samples:
        arranged = [
            tensor.contiguous(memory_format=spec.dim_order)
            for tensor, spec in zip(
                quantized(sample, int8.inputs), config.input_spec_for(), strict=True
            )
        ]
        expected = run(cpu.get_pte_buffer(), arranged)
        outputs = simulator(*quantized(sample, own.inputs))
        for wanted, got, info in zip(expected, outputs, int8.outputs, strict=True):
            got = quantized([got], [info])[0] if got.is_floating_point() else got
            assert got.shape == wanted.shape
            steps.append(int((wanted.int() - got.int()).abs().max()))
    return max(steps)


@pytest.mark.parametrize(
    "subject", [subjects.residual, subjects.two_layouts, subjects.channels_last]
)
def test_within_two_steps_of_the_cpu_program(subject):
    assert steps_from_the_cpu_program(subject()) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(models.CASES) - {"channels_last"}))
@pytest.mark.parametrize("npu_transposes", [True, False])
def test_every_small_model_is_within_two_steps(name, npu_transposes):
    factory, spec = models.CASES[name]
    shapes = spec if isinstance(spec, list) else [spec]
    subject = subjects.make(
        models.build(factory), shapes, use_neutron_for_format_conversion=npu_transposes
    )
    assert steps_from_the_cpu_program(subject) <= 2


def test_a_channels_last_program_takes_either_layout_and_keeps_its_own():
    program, _, [(image,), *_], _ = subjects.channels_last()
    (plain,) = simulate(program, (image,))
    (arranged,) = simulate(program, (image.contiguous(memory_format=torch.channels_last),))
    assert torch.equal(plain, arranged)
    assert plain.is_contiguous(memory_format=torch.channels_last)


def test_state_lasts_between_calls_but_not_between_simulators():
    program = subjects.two_methods().program
    step = torch.full(models.VECTOR, 20, dtype=torch.int8)
    simulator = Simulator(program, method="accumulate")
    (first,), (second,) = simulator(step), simulator(step)
    assert not torch.equal(first, second)
    assert torch.equal(first, simulate(program, [step], method="accumulate")[0])


def change_payloads(monkeypatch, program, change):
    for delegate in delegates(program):
        payload = change(HostPayload.from_bytes(delegate.processed_bytes))
        monkeypatch.setattr(delegate, "_processed_bytes", payload.to_bytes())


def without_input_layouts(payload):
    flags = (False,) * len(payload.channels_last_inputs)
    return dataclasses.replace(payload, channels_last_inputs=flags)


def test_a_wrong_layout_of_the_right_shape_ruins_that_output(monkeypatch):
    program, model, samples, _ = subjects.two_layouts()
    assert verify(program, model, samples, layer_samples=0).sqnr_db > 30
    change_payloads(monkeypatch, program, without_input_layouts)
    vector, image = verify(program, model, samples, layer_samples=0).outputs
    assert vector.sqnr_db > 30
    assert image.sqnr_db < 3


def test_a_wrong_layout_of_another_shape_is_an_error(monkeypatch):
    program, _, samples, _ = subjects.channels_last()
    change_payloads(monkeypatch, program, without_input_layouts)
    with pytest.raises(ModelError, match=r"layout .* is wrong.*\[1, 4, 8, 8\].*\[1, 8, 8, 4\]"):
        simulate(program, samples[0])


def test_a_damaged_tflite_model_is_an_error(monkeypatch):
    program = subjects.channels_last().program
    change_payloads(monkeypatch, program, lambda old: dataclasses.replace(old, tflite_model=b"?"))
    with pytest.raises(ModelError, match="LiteRT cannot load partition tag"):
        Simulator(program)


def test_a_failure_in_litert_names_the_partition(monkeypatch):
    def fail(self):
        raise RuntimeError("no kernel")

    program, _, samples, _ = subjects.channels_last()
    monkeypatch.setattr("ai_edge_litert.interpreter.Interpreter.invoke", fail)
    with pytest.raises(ModelError, match=r"cannot run partition tag\d+: no kernel"):
        simulate(program, samples[0])


def test_litert_prints_nothing(capfd):
    program, _, samples, _ = subjects.residual()
    capfd.readouterr()
    simulate(program, samples[0])
    assert tuple(capfd.readouterr()) == ("", "")


def test_inputs_must_be_the_programs_own():
    program, _, samples, _ = subjects.two_layouts()
    with pytest.raises(InputSpecError, match=r"takes \(int8\[1, 8, 8, 8\].*scale.*given \(float32"):
        simulate(program, samples[0])
    with pytest.raises(InputSpecError, match=r"given \(str\)"):
        simulate(program, ["image"])
    with pytest.raises(ConfigTypeError, match="tuple of tensors"):
        simulate(program, samples[0][0])


def test_a_program_without_a_partition_is_computed_by_the_real_runtime():
    # Its kernel takes E[x²] - E[x]² in float32, unlike PyTorch's.
    model = nn.GroupNorm(1, 4).requires_grad_(False)
    data = [(1013 + 0.3 * x,) for (x,) in models.samples(models.IMAGE)]
    program = torch.export.export(model, data[0])
    edge = to_edge(program)
    (expected,) = run(to_edge(program).to_executorch().buffer, data[0])
    assert not torch.allclose(expected, model(*data[0]), atol=0.01)
    assert torch.equal(*simulate(edge, data[0]), expected)
