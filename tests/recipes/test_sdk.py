"""With the SDK, without it, and with one that is broken."""

import importlib.util
import struct
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from neutron_recipes import HostPayload, ModelError
from support import HAS_REAL_SDK, models
from support.models import IMAGE, build, samples
from support.programs import PTQ, PTQ_CPU, delegates, lower, pte, run, run_python


@pytest.mark.skipif(HAS_REAL_SDK, reason="needs a machine without the SDK")
def test_without_the_sdk():
    run_python(
        """
        import sys, warnings
        import pytest, torch
        import neutron_legacy
        from neutron_recipes import *

        with pytest.raises(ModuleNotFoundError):
            import eiq_neutron_sdk

        def export(recipe_type, **options):
            config = NeutronRecipeConfig((1, 16), random_calibration=True, **options)
            return export_model(torch.nn.Linear(16, 8), recipe_type, config).get_pte_buffer()

        PTQ = NXPRecipeType.INT8_PTQ_NEUTRON
        with pytest.raises(SdkError, match="pip install .* eiq-neutron-sdk"):
            export(PTQ, compiler="sdk", post_prepare_passes=sys.exit)
        with pytest.raises(ValueError, match="imxrt700"):
            export(PTQ, target="imxrt600")
        with pytest.warns(HostProgramWarning, match="pip install .* eiq-neutron-sdk") as caught:
            program = neutron_legacy.to_quantized_executorch_program(torch.nn.ReLU(), (1, 16))
        assert caught.pop(HostProgramWarning).filename == "<string>"
        assert b"NeutronHostBackend" in program.buffer
        assert b"NeutronBackend" not in program.buffer

        warnings.simplefilter("error", HostProgramWarning)
        assert b"NeutronHostBackend" in export(PTQ, compiler="host")
        assert b"Neutron" not in export(NXPRecipeType.INT8_PTQ_NO_DELEGATE, compiler="sdk")
        assert "executorch.backends.nxp.tests.executorch_pipeline" not in sys.modules
        """,
        sdk_dir=None,
    )


def test_a_broken_sdk_is_an_error_that_names_the_cause():
    Path("eiq_neutron_sdk.py").write_text("raise ImportError('libneutron.so is missing')")
    result = run_python(
        """
        try:
            import neutron_recipes
        except ImportError as error:
            print(error)
        """,
        sdk_dir=Path.cwd(),
    )
    assert "installed but does not load" in result.stdout
    assert "libneutron.so is missing" in result.stdout


OURS, THEIRS = "neutron_recipes", "executorch.backends.nxp.recipes"


@pytest.mark.skipif(not importlib.util.find_spec(THEIRS), reason="ExecuTorch has no provider")
@pytest.mark.parametrize(
    "order", [(THEIRS, OURS), pytest.param((OURS, THEIRS), marks=pytest.mark.slow)]
)
def test_beside_executorchs_own_provider(order):
    run_python(
        f"""
        import {", ".join(order)}
        from executorch.export import ExportRecipe
        import {OURS} as ours, {THEIRS}.nxp_recipe_provider as theirs

        for module in (ours, theirs):
            config = module.NeutronRecipeConfig((1, 16))
            recipe_type = module.NXPRecipeType.INT8_PTQ_NEUTRON
            recipe = ExportRecipe.get_recipe(recipe_type, neutron_recipe_config=config)
            (quantizer,) = recipe.quantization_recipe.quantizers
            assert type(quantizer).__module__.startswith("neutron_recipes") == (module is ours)
        """
    )


def test_a_host_delegate_runs_in_litert_and_agrees_with_the_cpu_program():
    data = samples(IMAGE)
    options = {"calibration_data": data, "use_neutron_for_format_conversion": False}
    edge = lower(build(models.depthwise), PTQ, IMAGE, compiler="host", **options)
    (delegate,) = delegates(edge)
    payload = HostPayload.from_bytes(delegate.processed_bytes)
    assert (payload.channels_last_inputs, payload.channels_last_outputs) == ((True,), (True,))

    interpreter = Interpreter(model_content=payload.tflite_model)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero_point = source["quantization"]
    quantized = (data[0][0].movedim(1, 3).numpy() / scale + zero_point).round().clip(-128, 127)
    interpreter.set_tensor(source["index"], quantized.astype(np.int8))
    interpreter.invoke()
    step, zero_point = result["quantization"]
    output = (interpreter.get_tensor(result["index"]).astype(np.float32) - zero_point) * step

    (expected,) = run(pte(build(models.depthwise), PTQ_CPU, IMAGE, **options), data[0])
    assert expected.abs().max() > 50 * step
    np.testing.assert_allclose(output, expected.movedim(1, 3), atol=2.01 * step)


def test_a_runtime_refuses_a_host_program(capfd):
    buffer = pte(models.conv(), PTQ, IMAGE, compiler="host")
    with pytest.raises(RuntimeError):
        run(buffer, samples(IMAGE)[0])
    # This runtime has no Neutron backend either, so the refusal alone would prove nothing.
    assert "Backend NeutronHostBackend is not registered" in capfd.readouterr().err
    assert b"NeutronBackend" not in buffer


def test_version_1_of_the_host_payload():
    header = b'{"channels_last_inputs": [true, false], "channels_last_outputs": [false]}'.ljust(80)
    stored = b"NEUTHOST" + struct.pack("<II", 1, 80) + header + b"model"
    payload = HostPayload(b"model", (True, False), (False,))
    assert HostPayload.from_bytes(stored) == payload
    assert payload.to_bytes() == stored
    with pytest.raises(ModelError, match="version 2"):
        HostPayload.from_bytes(stored[:8] + b"\2" + stored[9:])
    with pytest.raises(ModelError, match="not the payload"):
        HostPayload.from_bytes(b"microcode of a board")
