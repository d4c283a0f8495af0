"""From arguments to a model and a config, which takes no export."""

import dataclasses
import os
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from neutron_export.arguments import SETTINGS, parse_arguments
from neutron_export.model import LoadedMethod, load_methods
from neutron_export.options import make_config
from neutron_export.weights import load_weights
from neutron_recipes import ModelError, ModelInputSpec, NeutronRecipeConfig

REST = "--calibration samples.npy -o out.pte"


def load(line):
    (method,) = load_methods(parse_arguments(f"{line} {REST}".split()))
    return method.model, method.specs


@pytest.mark.parametrize("name", ["nets.py:Net", "nets.py:build", "nets.py:net", "nets:net.linear"])
def test_a_class_a_factory_or_an_instance(name, caplog):
    model, specs = load(f"{name} --input-shape 1,16")
    assert model(torch.ones(specs[0].shape)).shape == (1, 8)
    assert ("Without --weights" in caplog.text) == (name == "nets.py:Net")


def test_a_file_imports_its_neighbours_and_does_not_replace_a_module():
    os.mkdir("my-code")
    Path("my-code/sizes.py").write_text("WIDTH = 5")
    Path("my-code/os.py").write_text("import sizes, torch\nnet = torch.nn.Linear(sizes.WIDTH, 1)")
    model, _ = load("my-code/os.py:net --input-shape 1,5")
    assert model.in_features == 5
    assert sys.modules["os"] is os


def test_shapes_types_and_layouts():
    Path("conv.py").write_text("import torch\nnet = torch.nn.Conv2d(4, 8, 3)")
    model, specs = load("conv.py:net --input-shape 1,4,8,8 --input-shape 2:int64 --channels-last")
    assert specs == [
        ModelInputSpec((1, 4, 8, 8), dim_order=torch.channels_last),
        ModelInputSpec((2,), torch.int64),
    ]
    assert model.weight.is_contiguous(memory_format=torch.channels_last)


def save_program(module, *inputs, **options):
    torch.export.save(torch.export.export(module, inputs, **options), "net.pt2")


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_pt2_file_brings_its_shapes(layout):
    save_program(nn.ReLU(), torch.ones(1, 4, 8, 8).to(memory_format=layout))
    assert load("net.pt2")[1] == [ModelInputSpec((1, 4, 8, 8), dim_order=layout)]


def test_a_dynamic_pt2_file_needs_a_shape(command):
    save_program(nn.ReLU(), torch.ones(2, 16), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert "Choose the sizes with --input-shape" in command(f"net.pt2 {REST}").err
    assert load("net.pt2 --input-shape 3,16")[1] == [ModelInputSpec((3, 16))]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_pt2_file(command, dtype):
    save_program(nn.Linear(16, 8).to(dtype), torch.ones(1, 16, dtype=dtype))
    status, _, err = command(f"net.pt2 {REST}")
    assert status == 2
    assert "model.float()" in err
    assert "Capturing" not in err


@pytest.mark.parametrize(
    ("shape", "message"),
    [("1,3,99999,99999", "the limit is 268,435,456"), ("1,3,9000,9000", "samples.npy has shape")],
)
def test_an_absurd_shape_is_never_allocated(command, monkeypatch, shape, message):
    monkeypatch.delattr(torch, "ones")
    assert message in command(f"nets.py:net --input-shape {shape} {REST}").err


def test_a_pt2_file_with_a_number_for_an_input(command):
    class Scale(nn.Module):
        def forward(self, x, factor):
            return x * factor

    save_program(Scale(), torch.ones(1, 16), 2)
    assert "an input that is not a tensor" in command(f"net.pt2 {REST}").err


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("w.pt", torch.save),
        ("w.safetensors", safetensors.torch.save_file),
        ("w.ckpt", lambda state, file: torch.save({"epoch": 3, "state_dict": state}, file)),
        ("w.pth", lambda state, file: torch.save({f"module.{k}": state[k] for k in state}, file)),
    ],
)
def test_weights(file, save):
    state = {"linear.weight": torch.rand(8, 16), "linear.bias": torch.rand(8)}
    save(state, file)
    model, _ = load(f"nets.py:Net --input-shape 1,16 --weights {file}")
    torch.testing.assert_close(dict(model.state_dict()), state)


def test_tied_weights_are_stored_once():
    def tied():
        return nn.Sequential(*2 * [nn.Linear(4, 4)])

    saved, loaded = tied(), tied()
    safetensors.torch.save_model(saved, "w.safetensors")
    load_weights(loaded, Path("w.safetensors"))
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_pickled_code_does_not_run():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"weight": MakesAFolder()}, "w.pt")
    with pytest.raises(ModelError, match="pickled code is never loaded"):
        load_weights(nn.Linear(1, 1), Path("w.pt"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nets.py:Nte", "nets.py has no 'Nte'. It defines Net, Gated, build, broken, net."),
        ("nets.py:number", "gives a int. It must be an nn.Module"),
        ("nets.py:broken", "nets.py:24: KeyError: 'no such layer'"),
        ("torch.nn:Linear", "Calling torch.nn:Linear without arguments failed: TypeError"),
        ("no_such_package:Net", "No module named 'no_such_package'"),
        ("exits.py:Net", "exits.py:1: SystemExit: 0"),
        ("junk.pt2", "junk.pt2 is not a program from torch.export.save"),
        ("nets.py:Net --weights junk.safetensors", "is not a safetensors file"),
        ("nets.py:Net --weights tensor.pt", "holds a Tensor that is not a state dict"),
        ("nets.py:Net --weights partial.pt", 'Missing key(s) in state_dict: "linear.weight"'),
        ("nets.py:net --target imxrt999", "imxrt999"),
        ("nets.py:net --exclude aten::convolutoin", "operators_not_to_delegate is --exclude"),
        ("nets.py:net --input-shape 1,16", "input_spec is --input-shape"),
        ("nets.py:net --verify-data junk.pt2", "junk.pt2 is an unknown kind of file"),
        ("nets.py:net --train-fn nets.py:number", "train_fn must be a function"),
        ("nets.py:net --quantizer-fn nets.py:build", "must return a Quantizer; got Net"),
    ],
)
def test_bad_input_is_one_message_and_no_file(command, line, message):
    Path("exits.py").write_text("raise SystemExit(0)")
    Path("junk.pt2").write_text("junk")
    Path("junk.safetensors").write_text("junk")
    torch.save(torch.ones(1), "tensor.pt")
    torch.save({"linear.bias": torch.ones(8)}, "partial.pt")
    status, out, err = command(f"{line} --input-shape 1,16 {REST}")
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err
    assert "Calibrating" not in err
    assert not Path("out.pte").exists()


def test_without_safetensors_the_error_says_how_to_get_it(command, monkeypatch):
    Path("w.safetensors").touch()
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    result = command(f"nets.py:Net --input-shape 1,16 --weights w.safetensors {REST}")
    assert "pip install safetensors" in result.err


def changed_fields(flags):
    arguments = parse_arguments(f"nets.py:net --input-shape 1,16 {REST} {flags}".split())
    specs = [ModelInputSpec((1, 16))]
    config = make_config(arguments, [LoadedMethod("forward", arguments, None, specs)])
    default = NeutronRecipeConfig(specs, calibration_data=Path("samples.npy"))
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {name: value for name, value in values.items() if value != getattr(default, name)}


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--compiler host", {"compiler": "host"}),
        ("--exclude relu --exclude tanh", {"operators_not_to_delegate": ["relu", "tanh"]}),
        ("--intermediates-dir files", {"intermediates_dir": "files"}),
        ("--remove-quant-io-ops", {"remove_quant_io_ops": True}),
        ("--no-use-quant-state-dict", {"use_quant_state_dict": False}),
        ("--no-use-neutron-for-format-conversion", {"use_neutron_for_format_conversion": False}),
        ("--fetch-constants-to-sram", {"fetch_constants_to_sram": True}),
        ("--dump-kernel-selection-code", {"dump_kernel_selection_code": True}),
        ("--keep-old-bytes", {"keep_old_bytes": True}),
        ("--use-profiling", {"use_profiling": True}),
    ],
)
def test_a_flag_changes_its_own_field_and_no_other(flags, fields):
    assert changed_fields(flags) == fields


def test_no_op_partitions_can_be_allowed():
    (options,) = changed_fields("--allow-no-op-partitions").values()
    assert options.allow_no_op_partitions


def test_every_switch_of_the_config_has_a_flag():
    fields = dataclasses.fields(NeutronRecipeConfig)
    assert {each.name for each in fields if each.type is bool} <= set(SETTINGS)
