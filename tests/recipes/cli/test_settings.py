"""`--save-config` and `--config`."""

import dataclasses
import hashlib
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tomlkit
import torch

from neutron_export.arguments import build_parser, parse_arguments
from neutron_export.settings.file import settings_text
from neutron_export.settings.merging import merged_arguments, used_settings
from neutron_export.settings.parser import Switch
from neutron_recipes import NeutronRecipeConfig

SMALLEST = """
model = "nets.py:Net"
input_shape = ["1,16"]
calibration = "samples.npy"
output = "out.pte"
"""


@dataclasses.dataclass
class NoFields:
    pass


def with_file(text, line=""):
    Path("neutron.toml").write_text(text, encoding="utf-8")
    return parse_arguments(f"--config neutron.toml {line}".split())


def settings_of(arguments):
    return used_settings(arguments, NoFields())


def test_an_export_is_repeated_to_the_byte_after_a_move_and_from_elsewhere(command, monkeypatch):
    os.makedirs("old/settings")
    for name in ("nets.py", "samples.npy"):
        shutil.move(name, "old")
    monkeypatch.chdir("old")
    torch.save({"linear.weight": torch.randn(8, 16), "linear.bias": torch.ones(8)}, "net.pt")
    first = command(
        "nets:Gated --weights net.pt --input-shape 1,16 --calibration samples.npy -o out.pte "
        "--no-use-quant-state-dict --exclude aten::sin --intermediates-dir ./parts/ --no-verify "
        "--report report.json --save-config settings/neutron.toml"
    )
    assert "Wrote settings/neutron.toml" in first.out
    program, text = Path("out.pte").read_bytes(), Path("settings/neutron.toml").read_text()
    saved = tomlkit.parse(text)
    assert (saved["format_version"], saved["weights"], saved["compiler"]) == (1, "../net.pt", "sdk")
    assert hashlib.sha256(program).hexdigest() in text
    hashes = json.loads(Path("report.json").read_text())["file_sha256"]
    assert hashes == {
        name: hashlib.sha256(Path(file).read_bytes()).hexdigest()
        for name, file in {"weights": "net.pt", "calibration": "samples.npy"}.items()
    }

    os.remove("out.pte")
    shutil.rmtree("parts")
    monkeypatch.chdir("..")
    os.rename("old", "new")
    del sys.modules["nets"]
    monkeypatch.setenv("NEUTRON_COMPILER", "host")
    again = command("--config new/settings/neutron.toml --save-config new/settings/neutron.toml")
    assert again.status == 0, again.err
    assert Path("new/out.pte").read_bytes() == program
    assert Path("new/settings/neutron.toml").read_text() == text
    assert (os.listdir(), Path("new/parts").is_dir()) == (["new"], True)


def test_every_flag_is_a_setting_but_those_about_the_run_itself():
    parser = build_parser()
    shown = set(
        re.findall(r"(?:^  |(?<=, ))(--[\w-]+)(?=,|$| [A-Z]|  )", parser.format_help(), re.M)
    )
    saved = {flag for each in parser.settings.values() for flag in each.option_strings}
    unsaved = {
        "--help",
        "--version",
        "--verbose",
        "--config",
        "--save-config",
        "--unset",
        "--method",
    }
    assert shown - saved == unsaved


def test_every_kind_of_value_comes_back_as_it_was():
    os.mkdir("deep")
    Path('odd "name" é.pt').touch()
    line = shlex.split("""
        nets.py:Net --input-shape 1,3,8,8 --input-shape 2:int64 --channels-last --seed 3 -o a.pte
        --mean=-1,0.1 --std 2 --hop 4 --preprocess nets.py:build --min-sqnr 20.5 --xnnpack
        --report a.json --report a.html --max-ram 1.5KiB --firmware deep/fw
        --weights 'odd "name" é.pt' --columns '"a,b",1' --label-column 7
        --method a --calibration samples.npy
        --method b=nets:net --train-fn nets.py:build --verify-data samples.npy --no-channels-last
    """)
    used = settings_of(parse_arguments(line))
    Path("deep/neutron.toml").write_text(
        settings_text(used, Path("deep/neutron.toml"), ""), "utf-8"
    )
    assert settings_of(parse_arguments(["--config", "deep/neutron.toml"])) == used


def test_a_new_flag_is_saved_and_restored_with_no_more_code():
    def parse(line):
        parser = build_parser()
        parser.add_argument("--polish", action="store_true")
        parser.add_argument("--rates", type=float, nargs="+")
        parser.add_argument("--table", type=Path, action="append")
        return merged_arguments(parser, line.split())

    os.mkdir("deep")
    used = settings_of(parse("--polish --rates 1 2.5 --table t.csv"))
    Path("deep/a.toml").write_text(settings_text(used, Path("deep/a.toml"), ""))
    assert 'table = ["../t.csv"]' in Path("deep/a.toml").read_text()
    assert settings_of(parse("--config deep/a.toml")) == used
    assert not parse("--config deep/a.toml --no-polish").polish


def test_options_that_were_changed_after_parsing_are_saved_as_they_were_used():
    config = NeutronRecipeConfig((1, 16), remove_quant_io_ops=True, train_fn=print)
    used = used_settings(with_file(SMALLEST), config).shared
    assert (used["remove_quant_io_ops"], used["train_fn"]) == (True, None)


@pytest.mark.parametrize("stored", [False, True])
def test_every_switch_is_overridden_both_ways(stored):
    switches = [each for each in build_parser().settings.values() if isinstance(each, Switch)]
    assert len(switches) > 10
    for switch in switches:
        Path("a.toml").write_text(tomlkit.dumps({switch.dest: stored}))
        results = [
            getattr(merged_arguments(build_parser(), ["--config", "a.toml", *flags]), switch.dest)
            for flags in ([], switch.option_strings[:1], switch.option_strings[1:])
        ]
        assert results == [stored, not switch.default, switch.default]


def test_flags_replace_the_files_values_and_lists():
    text = f'{SMALLEST}weights = "gone.pt"\nexclude = ["a", "b"]\nmin_sqnr = 20\nseed = 5'
    arguments = with_file(text, "nets.py:net --weights nets.py --exclude c --exclude d --seed 0")
    assert (str(arguments.model), arguments.weights) == ("nets.py:net", Path("nets.py"))
    assert (arguments.exclude, arguments.seed, arguments.min_sqnr) == (["c", "d"], 0, 20)
    arguments = with_file(text, "--random-calibration --unset weights --unset min-sqnr")
    assert (arguments.calibration, arguments.weights, arguments.min_sqnr) == (None, None, None)


def test_flags_override_each_methods_values():
    text = f'{SMALLEST}[methods.a]\ninput_shape = "1,2"\nhop = 2\n[methods.b]\nhop = 3\nstd = 2'
    arguments = with_file(text, "--hop 4 --method b --std 5 --method c")
    assert arguments.hop == 4
    assert arguments.methods == {
        "a": {"input_shape": [((1, 2), "float32")]},
        "b": {"std": (5,)},
        "c": {},
    }


def test_a_flags_path_starts_from_where_it_was_typed(monkeypatch):
    Path("neutron.toml").write_text(f'{SMALLEST}working_directory = "gone"')
    project = Path.cwd()
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    line = "--config ../neutron.toml -o here.pte --intermediates-dir parts"
    arguments = parse_arguments(line.split())
    assert arguments.working_directory == project
    assert arguments.calibration == project / "samples.npy"
    assert arguments.output == project / "elsewhere/here.pte"
    assert Path(arguments.intermediates_dir) == project / "elsewhere/parts"


def test_paths_are_right_for_a_file_behind_a_link():
    os.makedirs("real/deep")
    os.symlink("real/deep", "link")
    used = settings_of(with_file(SMALLEST))
    Path("link/a.toml").write_text(settings_text(used, Path("link/a.toml"), ""))
    assert settings_of(parse_arguments(["--config", "link/a.toml"])) == used


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALLEST.replace("\n", "\r\n"),
        SMALLEST.replace("input_shape", "Input-Shape"),
        SMALLEST.replace('["1,16"]', '"1x16"'),
        SMALLEST.replace('["1,16"]', "[1, 16]"),
        SMALLEST.replace('["1,16"]', "[[1, 16]]"),
    ],
    ids=["from Windows", "as the flag", "one text", "one list", "a list of lists"],
)
def test_files_as_people_type_them(text):
    assert settings_of(with_file(text)) == settings_of(with_file(SMALLEST))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_rma = 1", "unknown key 'max_rma'. Did you mean 'max_ram'?"),
        ("format_verison = 1", "Did you mean 'format_version'?"),
        ("[methods.a]\ncalibraton = 'x'", "'methods.a.calibraton'. Did you mean 'calibration'?"),
        ("[methods.a]\nseed = 1", "'methods.a.seed'. The keys are model, weights"),
        ("methods = ['a']", "takes a table for each"),
        ("format_version = 2", "this release reads 1"),
        ("working_directory = 3", "must be a path"),
        ("xnnpack = 'no'", "xnnpack: 'no' is neither true nor false"),
        ("seed = true", "seed: True is not text, a number"),
        ("seed = 1.5", "seed: invalid literal"),
        ("compiler = 'gcc'", "compiler: 'gcc' is not one of auto, sdk, host"),
        ("weights = 'gone.pt'", "weights: 'gone.pt' does not exist"),
        ("max-ram = 1\nmax_ram = 2", "twice"),
        ("seed = 1\nseed = 2", "not valid TOML"),
        ("seed 1", "not valid TOML"),
        ("random_calibration = true", "not allowed with --calibration"),
        ("report = ['neutron.toml']", "must end in .json or .html"),
        pytest.param("#" * (1 << 20), "at most 1 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused(command, text, message):
    Path("neutron.toml").write_text(SMALLEST + text)
    status, out, err = command("--config neutron.toml")
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config samples.npy", "not UTF-8"),
        ("--config neutron.toml --unset sed", "Did you mean 'seed'?"),
        ("--config neutron.toml -o neutron.toml", "would overwrite"),
        ("--config neutron.toml --save-config nets.py", "would overwrite"),
        ("--random-calibration -o out.pte", "required: MODEL"),
    ],
)
def test_usage_errors(command, line, message):
    Path("neutron.toml").write_text(SMALLEST)
    status, _, err = command(line)
    assert status == 2
    assert message in err
