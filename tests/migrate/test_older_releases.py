import ast

import pytest

from migrate.helpers import (
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    OLD,
    PROGRAM,
    PTQ,
    assert_migrates,
    assert_points_at_legacy,
    assert_unchanged,
    labels,
    migrate,
)

# Each argument is a variable named after the keyword that it must end up under.
OPS, CALIB = "operators_not_to_delegate", "get_calibration_inputs_fn"
FMT, RM_IO = "use_neutron_for_format_conversion", "remove_quant_io_ops"
TAIL = (
    f"{RM_IO} custom_delegation_options get_quantizer_fn {FMT} use_quant_state_dict "
    "fetch_constants_to_sram dump_kernel_selection_code"
)
TODAY = {
    EDGE: f"{OPS} {CALIB} target intermediates_dir use_qat train_fn {TAIL} use_profiling "
    "delegate_to_npu",
    PROGRAM: f"intermediates_dir use_qat train_fn {FMT} calibration_data delegate_to_npu "
    f"use_profiling {OPS} {RM_IO}",
}


def call(function: str, arguments: str) -> str:
    return f"from {OLD} import {function}\n{function}({arguments})\n"


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (PROGRAM, "m, s, use_qat"),
        (PROGRAM, "m, s, True"),
        (PROGRAM, "m, s, args.qat"),
        (PROGRAM, "m, s, options['is_qat']"),
        (PROGRAM, "m, s, not ptq"),
        (PROGRAM, "m, s, flag, lambda m: m"),
        (PROGRAM, "m, s, flag, None"),
        (EDGE, "m, s, [], 'imxrt700'"),
        (EDGE, "m, s, [], load, chip, 'SDK_25_09'"),
        (EDGE, "m, s, [], load, chip, False"),
        (EDGE, "m, s, a, b, c, d, e, CustomDelegationOptions()"),
        (EDGE, "m, input_shape=s"),
        (EDGE, "m, s, use_new_flow_neutron_c=True"),
    ],
)
@pytest.mark.parametrize("to", ["recipes", "legacy"])
def test_an_older_order_is_not_guessed_at(function, arguments, to):
    assert_unchanged(call(function, arguments), "NM203", to=to)


@pytest.mark.parametrize(
    ("release", "arguments"),
    [
        ("0.7", "m, s, ops, chip, flavor"),
        ("1.0", "m, s, ops, load, chip, flavor, True"),
        ("1.1", "m, s, neutron_converter_flavor='SDK_25_09'"),
        ("1.3", "m, s, use_new_flow_neutron_c=False"),
        ("1.3", "m, s, use_new_flow_neutron_c=new"),
    ],
)
def test_a_removed_parameter_that_mattered_is_reported(release, arguments):
    assert_unchanged(call(EDGE, arguments), "NM204", from_version=release)


@pytest.mark.parametrize(
    ("use", "code"),
    [
        (f"{EDGE}(*args)", "NM101"),
        (f"{EDGE}(m, s, a, b, c, qat, **more)", "NM101"),
        (f"g = {EDGE}", "NM102"),
        ("", "NM103"),
    ],
)
def test_legacy_is_no_refuge_where_it_would_read_another_order(use, code):
    assert_unchanged(f"{IMPORT_EDGE}\n{use}\n", code, from_version="1.2")


def test_keywords_are_safe_in_legacy():
    assert_points_at_legacy(call(EDGE, "m, s, **more"), "NM101", from_version="1.2")


@pytest.mark.parametrize(
    ("release", "function", "names"),
    [
        ("0.7", EDGE, f"{OPS} target"),
        ("1.0", EDGE, f"{OPS} {CALIB} target"),
        ("1.1", EDGE, f"{OPS} {CALIB} target"),
        ("1.1", PROGRAM, f"use_qat {FMT}"),
        ("1.2", EDGE, f"{OPS} {CALIB} target use_qat {TAIL}"),
        ("1.2", PROGRAM, f"use_qat {FMT}"),
        ("1.3", EDGE, f"{OPS} {CALIB} target use_qat train_fn {TAIL} True delegate_to_npu"),
        ("1.3", PROGRAM, f"use_qat train_fn {FMT} calibration_data delegate_to_npu True"),
        *((release, *entry) for release in ("1.4", "1.6", None) for entry in TODAY.items()),
    ],
)
def test_positions_follow_the_release(release, function, names):
    result, findings = migrate(
        call(function, ", ".join(["m", "s", *names.split()])), from_version=release
    )
    passed = {
        node.arg: ast.unparse(node.value).removesuffix(" or None")
        for node in ast.walk(ast.parse(result))
        if isinstance(node, ast.keyword)
    }
    expected = {name: name for name in names.split() if name != "True"}
    assert passed == expected | {"random_calibration": "True"}
    assert labels(findings) == []


@pytest.mark.parametrize(("release", "function"), [("0.7", PROGRAM), ("1.0", PROGRAM)])
def test_a_release_without_the_parameter(release, function):
    assert_unchanged(call(function, "m, s, True"), "NM205", from_version=release)


def test_a_renamed_keyword():
    assert_migrates(
        call(EDGE, "m, input_shape=s"),
        f"{IMPORT_LOWER}\nlower_model(m, {PTQ}, NeutronRecipeConfig(s, random_calibration=True))\n",
        from_version="0.7",
        line_length=100,
    )


def test_a_folder_named_after_qat_is_still_a_folder():
    result, _ = migrate(call(PROGRAM, "m, s, qat_dir"))
    assert b"intermediates_dir=qat_dir" in result


def test_to_legacy_names_the_arguments_that_moved():
    assert_migrates(
        call(PROGRAM, "\n    m, s, qat,\n    use_new_flow_neutron_c=True,  # new\n"),
        f"""
        from neutron_legacy import {PROGRAM}
        {PROGRAM}(
            m,
            s,
            use_qat=qat,
        )
        """,
        from_version="1.3",
        to="legacy",
    )
