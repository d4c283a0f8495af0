"""The effect of each option that ExecuTorch's own config class has."""

from pathlib import Path

import pytest
import torch
from executorch.backends.nxp.backend.custom_delegation_options import CustomDelegationOptions
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from executorch.devtools.etrecord import ETRecord
from executorch.runtime import Runtime
from torch import nn

from neutron_recipes import ConfigError, HostPayload, ModelInputSpec
from neutron_recipes.toolchain.host_backend import compile_options
from support import HAS_REAL_SDK, models
from support.models import IMAGE, VECTOR, build, samples
from support.programs import (
    PTQ,
    PTQ_CPU,
    backends,
    cpu_operators,
    delegates,
    io_dtypes,
    lower,
    run,
    session,
    standard_export,
)

TARGET = NeutronTargetSpec("imxrt700")


def test_remove_quant_io_ops_gives_int8_io_and_usable_scales():
    model, data = build(models.linear), samples(VECTOR)
    program = session(model, PTQ_CPU, VECTOR, calibration_data=data, remove_quant_io_ops=True)
    buffer = program.get_pte_buffer()

    def constant(name):
        loaded = Runtime.get().load_program(buffer)
        return loaded.load_method(name).execute([])[0]

    (x,) = data[0]
    quantized = (x / constant("input0_scale") + constant("input0_zp")).round().clamp(-128, 127)
    (output,) = run(buffer, [quantized.to(torch.int8)])
    assert output.dtype == torch.int8
    result = (output.float() - constant("output0_zp")) * constant("output0_scale")
    torch.testing.assert_close(result, model(x), atol=0.05, rtol=0)
    # The session's edge program is the final one, on both versions.
    assert io_dtypes(program.get_edge_program_manager()) == [[torch.int8], [torch.int8]]


def test_remove_quant_io_ops_accepts_an_unused_input_and_reports_a_float_output(caplog):
    class Model(models.TwoInTwoOut):
        def forward(self, image, vector):
            return self.linear(vector).sin()

    edge = lower(Model(), PTQ, [IMAGE, VECTOR], remove_quant_io_ops=True)
    assert io_dtypes(edge) == [[torch.float32, torch.int8], [torch.float32]]
    assert "float_io in method 'forward': Output 0 stays float" in caplog.text
    assert "Input 0" not in caplog.text


def test_remove_quant_io_ops_leaves_an_integer_input():
    edge = lower(
        models.Lookup(), PTQ, ModelInputSpec((1, 5), torch.int64), remove_quant_io_ops=True
    )
    assert io_dtypes(edge) == [[torch.int64], [torch.int8]]


def test_remove_quant_io_ops_leaves_an_input_that_is_also_used_as_float(caplog):
    class LeavesInputsAlone(NeutronQuantizer):
        def _annotate_inputs(self, model):
            pass

    model = models.Function(lambda self, x: (self.linear(x), x.sin()), linear=nn.Linear(16, 8))
    options = {"remove_quant_io_ops": True, "get_quantizer_fn": lambda: LeavesInputsAlone(TARGET)}
    edge = lower(model, PTQ, VECTOR, **options)
    assert io_dtypes(edge) == [[torch.float32], [torch.int8, torch.float32]]
    assert "Input 0 stays float" in caplog.text


def test_the_state_dict_lets_the_partitioner_find_a_no_op(caplog):
    assert backends(lower(models.no_op(), PTQ, IMAGE)) == []
    assert "Nothing in method 'forward' was delegated" in caplog.text


def test_without_the_state_dict_the_partitioner_gets_no_weights():
    seen = []
    edge = lower(
        models.no_op(),
        PTQ,
        IMAGE,
        use_quant_state_dict=False,
        compiler="host",
        pre_partitioning_callback=lambda partitioners, _: seen.extend(partitioners),
    )
    assert seen[0].post_quantization_state_dict is None
    assert backends(edge) == ["NeutronHostBackend"]


def test_custom_delegation_options_reach_the_partitioner():
    options = CustomDelegationOptions(allow_no_op_partitions=True)
    edge = lower(models.no_op(), PTQ, IMAGE, custom_delegation_options=options, compiler="host")
    assert backends(edge) == ["NeutronHostBackend"]


def test_format_conversion_decides_who_transposes():
    def has_channels_last_input(enabled):
        model = nn.Conv2d(8, 8, 3)
        options = {"use_neutron_for_format_conversion": enabled, "compiler": "host"}
        (delegate,) = delegates(lower(model, PTQ, (1, 8, 8, 10), **options))
        return HostPayload.from_bytes(delegate.processed_bytes).channels_last_inputs

    assert has_channels_last_input(True) == (False,)
    assert has_channels_last_input(False) == (True,)


@pytest.mark.skipif(HAS_REAL_SDK, reason="only the double records its options")
def test_compiler_options_reach_the_sdk_and_profiling_gives_an_etrecord():
    options = {"fetch_constants_to_sram": 1, "use_profiling": True}
    program = standard_export(models.linear(), samples(VECTOR), PTQ, VECTOR, **options)
    (delegate,) = delegates(program.get_edge_program_manager())
    assert compile_options(delegate.compile_specs)["target"] == "imxrt700"
    for recorded in (b'"fetchConstantsToSRAM": true', b'"useProfiling": true', b'"imxrt700"'):
        assert recorded in delegate.processed_bytes
    assert isinstance(program.get_etrecord(), ETRecord)


@pytest.mark.parametrize(("compiler", "kinds"), [("sdk", {"pure", "neutron"}), ("host", {"pure"})])
def test_intermediates_dir_is_created_first_and_gets_the_tflite_files(compiler, kinds):
    folder, existed = Path("new", "folder"), []
    lower(
        models.linear(),
        PTQ,
        VECTOR,
        intermediates_dir=folder,
        compiler=compiler,
        post_prepare_passes=[lambda _: existed.append(folder.is_dir())],
    )
    assert existed == [True]
    assert {file.name.split("_")[1].split(".")[0] for file in folder.iterdir()} == kinds
    assert all(file.read_bytes()[4:8] == b"TFL3" for file in folder.iterdir())


def test_intermediates_dir_that_is_a_file():
    Path("taken").write_text("mine")
    with pytest.raises(ConfigError, match=r"intermediates_dir.*taken"):
        lower(models.linear(), PTQ, VECTOR, intermediates_dir="taken")


def test_get_quantizer_fn_replaces_the_quantizer_with_all_its_callbacks():
    calls = []

    class SkipsConvolutions(NeutronQuantizer):
        def annotate(self, model):
            del self.op_to_quantizer[torch.ops.aten.conv2d.default]
            return super().annotate(model)

        def prepare_obs_or_fq_callback(self, model, observers):
            calls.append(model)

    edge = lower(models.conv(), PTQ, IMAGE, get_quantizer_fn=lambda: SkipsConvolutions(TARGET))
    assert "aten.convolution.default" in cpu_operators(edge)
    assert len(calls) == 1


def test_a_used_quantizer_is_refused():
    quantizer = NeutronQuantizer(TARGET)
    methods = {"first": models.linear(), "second": models.linear()}
    with pytest.raises(ConfigError, match="has been used"):
        lower(methods, PTQ, VECTOR, get_quantizer_fn=lambda: quantizer)
    with pytest.raises(TypeError, match="must return a Quantizer"):
        lower(models.linear(), PTQ, VECTOR, get_quantizer_fn=lambda: None)
