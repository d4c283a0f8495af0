"""What is not rewritten keeps working, and is reported."""

import re
from pathlib import Path

import pytest

from migrate.helpers import (
    AFTER,
    BEFORE,
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    KEEP_EDGE,
    LOWER,
    OLD,
    assert_migrates,
    assert_points_at_legacy,
    assert_unchanged,
    labels,
    migrate,
    notes,
)
from neutron_migrate.model.diagnostics import Code

CALL = f"{EDGE}(m, s, ...)"
SKIP = "# neutron-migrate: skip"


@pytest.mark.parametrize(
    ("code", "codes"),
    [
        (f"patch('{OLD}.calibrate_and_quantize')", "NM201"),
        (f"import {OLD} as p\nmocker.spy(p, 'calibrate_and_quantize')", "NM201"),
        (f"import {OLD} as p\nkgb.spy_on(p.calibrate_and_quantize)", "NM201"),
        (f"import {OLD} as p\npatch.multiple(p, torch=fake)", "NM201"),
        (f"import {OLD} as p\np.neutron_target_spec = fake", "NM201"),
        (f"import {OLD} as p\nwith patch.object(p, '{EDGE}'):\n  p.{CALL}", "NM201 NM201"),
        (f"import neutron_legacy as p\npatch('neutron_legacy.{EDGE}')\np.{CALL}", "NM201 NM201"),
        (f"{IMPORT_EDGE}\npatch(f'{{__name__}}.{EDGE}')\n{CALL}", "NM201 NM201"),
        (f"from {OLD} import NeutronPartitioner\nNeutronPartitioner()", "NM202"),
        (f"import {OLD} as p\np.torch.ones(1)", "NM202"),
        (f"import {OLD} as p\nreload(p)", "NM202"),
        (f"import {OLD}\nif fake: executorch = fake\n{OLD}.{CALL}", "NM104"),
        (f"importlib.import_module('{OLD}')", "NM206"),
        ("importlib.import_module(f'{package}.executorch_pipeline')", "NM206"),
        (f'"""\n>>> {IMPORT_EDGE}\n"""', "NM206"),
        (f"from .executorch_pipeline import {EDGE}\n{CALL}", "NM206"),
        (f'"""\n>>> from neutron_legacy import {EDGE}\n"""', "NM206"),
        ("import vendored.executorch_pipeline", "NM206"),
    ],
)
def test_reported_and_left_alone(code, codes):
    assert_unchanged(code, *codes.split())


@pytest.mark.parametrize(
    "code",
    [
        f"{IMPORT_EDGE}\n{CALL}  {SKIP}\n",
        f"{IMPORT_EDGE}\n{EDGE}(\n  m,  # noqa {SKIP}\n  **s)\n",
        f"{IMPORT_EDGE}  {SKIP}\n{CALL}\n",
        f"from {OLD} import (  {SKIP}\n  torch,\n)\n",
        f"{SKIP}-file\n{BEFORE}",
    ],
)
def test_a_pragma_opts_out_and_is_counted(code):
    assert assert_unchanged(code).opted_out == 1


def test_a_pragma_silences_a_mock():
    assert_unchanged(f"patch('{OLD}.torch')  {SKIP}\n")


def test_a_pragma_covers_only_its_line():
    skipped = f"{CALL}  {SKIP}\n"
    assert_migrates(BEFORE + skipped, f"{IMPORT_EDGE}\n{AFTER}{skipped}")


def test_a_pragma_in_a_string_is_text():
    assert_migrates(f"{BEFORE}'{SKIP}-file'\n", f"{AFTER}'{SKIP}-file'\n")


@pytest.mark.parametrize(
    ("use", "code"),
    [
        (f"{EDGE}(*args)", "NM101"),
        (f"{EDGE}(m, s, **options)", "NM101"),
        (f"g = {EDGE}", "NM102"),
        (f"partial({EDGE}, m)", "NM102"),
        (f"{EDGE}.__doc__", "NM102"),
        (f"__all__ = ['{EDGE}']", "NM103"),
        (f"__all__.append('{EDGE}')", "NM103"),
        (f"f'{{{CALL}=}}'", "NM106"),
        (f"eval('{CALL}')", "NM106"),
        (f"globals()['{EDGE}']", "NM106"),
        (f'def f():\n  """\n  >>> {CALL}\n  """', "NM106"),
    ],
)
def test_the_name_stays_available_beside_a_rewritten_call(use, code):
    # Linters do not see a use inside a string.
    legacy = (
        KEEP_EDGE if code == "NM106" and "=}" not in use else f"from neutron_legacy import {EDGE}"
    )
    assert_migrates(f"{BEFORE}{use}\n", f"{legacy}\n{AFTER}{use}\n", code)


def test_a_message_that_names_the_function_is_no_use_of_it():
    assert_migrates(f"{BEFORE}log('{CALL} ran')\n", f"{AFTER}log('{CALL} ran')\n")


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (f"{IMPORT_EDGE}  # noqa: F401\n", "NM103"),
        (f"from {OLD} import *\n", "NM103"),
        (f"try:\n  import {OLD}\n  HAVE = True\nexcept ImportError:\n  HAVE = False\n", "NM103"),
        (f"try:\n  {IMPORT_EDGE}\nexcept ImportError:\n  {EDGE} = None\n{CALL}\n", "NM104"),
        (f"try:\n  import {OLD} as p\nexcept ImportError:\n  p = None\nif p: p.{CALL}\n", "NM104"),
        (f"def load():\n  global {EDGE}\n  {IMPORT_EDGE}\n{CALL}\n", "NM104"),
        (f"{IMPORT_EDGE}\nfor x in y:\n  {CALL}\n  {EDGE} = x\n", "NM104"),
        (f"{IMPORT_EDGE}\ndef f(): {CALL}\n{EDGE} = other\n", "NM104"),
        (f"import {OLD} as p\n(p  # why\n .{CALL})\n", "NM106"),
        (f"{IMPORT_EDGE}\nf'''{{{EDGE}(m,\n s)}}'''\n", "NM106"),
    ],
)
def test_pointed_at_legacy(code, label):
    assert_points_at_legacy(code, label)


def test_a_module_alias_in_a_quoted_annotation_stays_bound():
    assert_points_at_legacy(f"import {OLD} as p\nx: list['p.ModelInputSpec']\n")


def test_a_value_reached_through_the_module():
    assert_migrates(
        f"import {OLD} as p\ng = p.{EDGE}\n",
        f"from neutron_legacy import {EDGE}\ng = {EDGE}\n",
        "NM102",
    )


def test_re_exports_that_are_also_called():
    legacy = f"from neutron_legacy import {EDGE}"
    assert_migrates(BEFORE, f"{KEEP_EDGE}\n{AFTER}", "NM103", is_package_init=True)
    assert_migrates(
        f"{IMPORT_EDGE} as {EDGE}\n{CALL}\n",
        f"{legacy}\n{AFTER}".replace(EDGE, f"{EDGE} as {EDGE}"),
        "NM103",
        line_length=100,
    )
    assert_migrates(
        f"class A:\n {IMPORT_EDGE}\n {CALL}\n",
        f"class A:\n {legacy}\n {IMPORT_LOWER}\n {LOWER}\n",
        "NM103",
    )


def test_a_re_exported_star_goes_on_supplying_helpers():
    code = f"from {OLD} import *\nModelInputSpec\n"
    assert_points_at_legacy(code, "NM103", is_package_init=True)


def test_a_spy_keeps_its_module_while_the_call_is_rewritten():
    module, spy = f"import {OLD} as p\n", "mocker.spy(p, 'calibrate_and_quantize')\n"
    assert_migrates(f"{module}p.{CALL}\n{spy}", module + AFTER + spy, "NM201")
    assert_unchanged(f"{module}p.{CALL}\n{spy}", "NM201", to="legacy")


def test_a_spy_on_the_quantization_step_from_its_own_module():
    spy = "kgb.spy_on(calibrate_and_quantize, call_original=True)\n"
    assert_migrates(BEFORE + spy, AFTER + spy, "NM201")
    assert_unchanged(AFTER + spy, "NM201")
    assert_unchanged(f"{spy}calibrate_and_quantize(m, data, q)\n", exports_elsewhere=True)


def test_specs_stay_executorchs_while_executorch_receives_them():
    assert_unchanged(
        f"{IMPORT_EDGE}, ModelInputSpec\ns = ModelInputSpec()\n{CALL}  {SKIP}\n", "NM207"
    )
    code = (
        f"from {OLD} import ModelInputSpec\n"
        "from executorch.backends.nxp.tests.nsys_testing import run\n"
        "run(ModelInputSpec(s))\n"
    )
    assert_unchanged(code, "NM207")
    assert b"neutron_recipes import ModelInputSpec" in migrate(code, is_in_executorch_tests=True)[0]


@pytest.mark.parametrize(
    ("function", "stays"),
    [
        ("load", True),
        ("lambda specs: creator.samples(specs)", True),
        ("lambda specs: [torch.ones(spec.shape) for spec in specs]", False),
        ("get_random_calibration_inputs", False),
    ],
)
def test_a_callback_may_pass_our_specs_to_executorch(function, stays):
    helper = "from executorch.backends.nxp.tests import dataset_creator"
    _, findings = migrate(f"{helper}\n{IMPORT_EDGE}\n{EDGE}(m, s, [], {function})\n")
    assert (findings.calls_rewritten, labels(findings)) == ((0, ["NM207"]) if stays else (1, []))


@pytest.mark.parametrize(
    "code",
    [
        f"x = 1\n# See {OLD}.",
        f'x = 1\n"""Replaces {OLD}."""',
        "x = 1\npath = 'tests/executorch_pipeline.py'",
        "import util\nutil.executorch_pipeline.run()",
        f"{IMPORT_EDGE}\n{CALL}  # as executorch_pipeline does",
    ],
)
def test_any_other_mention_gets_a_note(code):
    _, findings = migrate(code)
    assert (labels(findings), notes(findings)) == ([], [("NM008", 2)])


def test_the_old_module_in_use_is_no_mere_mention():
    package, _, name = OLD.rpartition(".")
    result, findings = migrate(f"from {package} import {name}\n{name}.{CALL}\n", to="legacy")
    assert findings.diagnostics == migrate(result, to="legacy")[1].diagnostics == []


def test_columns_count_characters():
    _, findings = migrate(f"{IMPORT_EDGE}\néé = {EDGE}\n")
    assert [(found.line, found.column) for found in findings.diagnostics] == [(2, 6)]


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs" / "migration.md").read_text("utf-8")
    assert re.findall(r"^\| (NM\d+) ", manual, re.MULTILINE) == [code.label for code in Code]
