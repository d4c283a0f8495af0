import pytest

from migrate.helpers import (
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    LOWER,
    NOISE,
    OLD,
    PROGRAM,
    PTQ,
    assert_migrates,
    assert_points_at_legacy,
    assert_unchanged,
    migrate,
)

IMPORT_PROGRAM = f"from {OLD} import {PROGRAM}"
IMPORT_EXPORT = "from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, export_model"
QAT = "NXPRecipeType.INT8_QAT_NEUTRON"


def assert_program_arguments(before: str, after: str) -> None:
    assert_migrates(
        f"{IMPORT_PROGRAM}\n{PROGRAM}({before})\n",
        f"{IMPORT_EXPORT}\nexport_model({after}).get_executorch_program_manager()\n",
        line_length=300,
    )


@pytest.mark.parametrize(
    "arguments",
    ["m", "m, s, colour=1", "m, s, model=m", "m, s, dataset_dir=d", "m, s" + ", x" * 16],
)
def test_a_call_that_never_worked_is_left(arguments):
    assert_unchanged(f"{IMPORT_EDGE}\n{EDGE}({arguments})\n", "NM205")


def test_the_example_from_the_manual():
    assert_migrates(
        f"""
        {IMPORT_PROGRAM}

        program = {PROGRAM}(model, shape, use_qat=True, dataset_dir="calib")
        """,
        f"""
        {IMPORT_EXPORT}

        program = export_model(
            model,
            NXPRecipeType.INT8_QAT_NEUTRON,
            NeutronRecipeConfig(shape, calibration_data="calib"),
        ).get_executorch_program_manager()
        """,
    )


@pytest.mark.parametrize(
    ("flags", "recipe_type"),
    [
        ("use_qat=False, delegate_to_npu=True", "INT8_PTQ_NEUTRON"),
        ("use_qat=1", "INT8_QAT_NEUTRON"),
        ("delegate_to_npu=None", "INT8_PTQ_NO_DELEGATE"),
        ("use_qat=True, delegate_to_npu=False", "INT8_QAT_NO_DELEGATE"),
        ("use_qat=q, delegate_to_npu=True", "from_flags(use_qat=q)"),
        ("use_qat=True, delegate_to_npu=d", "from_flags(use_qat=True, delegate_to_npu=d)"),
    ],
)
def test_flags_choose_the_recipe_type(flags, recipe_type):
    after = f"m, NXPRecipeType.{recipe_type}, NeutronRecipeConfig(s, {NOISE})"
    assert_program_arguments(f"m, s, {flags}", after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("dataset_dir=None", ""),
        ("dataset_dir=''", ""),
        ("intermediates_dir=None, operators_not_to_delegate=None", ""),
        ("train_fn=train", ""),
        ("train_fn=lambda m: fit(m)", ""),
        ("train_fn=make()", ", train_fn=make()"),
        ("use_neutron_for_format_conversion=None", ", use_neutron_for_format_conversion=False"),
        ("out", ", intermediates_dir=out"),
        ("out := f()", ", intermediates_dir=(out := f())"),
        ("dataset_dir=d", ", calibration_data=d or None"),
        ("dataset_dir=f'{d}'", ", calibration_data=f'{d}' or None"),
        ("dataset_dir=a if b else c", ", calibration_data=(a if b else c) or None"),
        ("dataset_dir=(a if b else c)", ", calibration_data=(a if b else c) or None"),
    ],
)
def test_arguments_keep_their_meaning(before, after):
    assert_program_arguments(f"m, s, {before}", f"m, {PTQ}, NeutronRecipeConfig(s{after}, {NOISE})")


@pytest.mark.parametrize(
    "path",
    [
        "'c'",
        "f'{d}/c'",
        "Path(d)",
        "str(d / 'c')",
        "os.path.join(d, 'c')",
        "d or 'c'",
        "'c' if d else None",
    ],
)
def test_an_evident_path_needs_no_guard(path):
    noise = f", {NOISE}" if "None" in path else ""
    after = f"m, {PTQ}, NeutronRecipeConfig(s, calibration_data={path}{noise})"
    assert_program_arguments(f"m, s, dataset_dir={path}", after)


def test_each_function_binds_by_its_own_signature():
    assert_program_arguments(
        "m, s, a, True, b",
        f"m, {QAT}, NeutronRecipeConfig(s, intermediates_dir=a, train_fn=b, {NOISE})",
    )
    assert_migrates(
        f"{IMPORT_EDGE}\n{EDGE}(m, s, a, b)\n",
        f"{IMPORT_LOWER}\nlower_model(m, {PTQ}, "
        "NeutronRecipeConfig(s, operators_not_to_delegate=a, get_calibration_inputs_fn=b, "
        f"{NOISE}))\n",
        line_length=200,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("input_spec=s, model=m()", f"m(), {PTQ}, NeutronRecipeConfig(s, NOISE)"),
        (
            "m, s(), use_qat=q",
            "m, NXPRecipeType.from_flags(use_qat=q), NeutronRecipeConfig(s(), NOISE)",
        ),
        (
            "m, s(), use_qat=a.q",
            "m, config=NeutronRecipeConfig(s(), NOISE), "
            "recipe_type=NXPRecipeType.from_flags(use_qat=a.q)",
        ),
        (
            "m, (q := s), use_qat=q",
            "m, config=NeutronRecipeConfig((q := s), NOISE), "
            "recipe_type=NXPRecipeType.from_flags(use_qat=q)",
        ),
        (
            "input_spec=s(), model=m()",
            f"recipe_type={PTQ}, config=NeutronRecipeConfig(s(), NOISE), model=m()",
        ),
        (
            "m, use_profiling=p(), input_spec=s()",
            f"m, {PTQ}, NeutronRecipeConfig(use_profiling=p(), input_spec=s(), NOISE)",
        ),
    ],
)
def test_side_effects_keep_their_order(before, after):
    assert_program_arguments(before, after.replace("NOISE", NOISE))


def test_an_order_that_cannot_be_kept_goes_to_legacy():
    assert_points_at_legacy(f"{IMPORT_EDGE}\n{EDGE}(m, s(), use_qat=q(), target=t())\n", "NM105")


@pytest.mark.parametrize(
    "statement",
    [
        "x = CALL.exported_program()",
        "é = ('é', CALL, CALL)",
        "x = [CALL for m in models if CALL]",
        "f = lambda m: CALL",
        "def f(x=CALL): return CALL",
        "@wraps(CALL)\nclass A: x = CALL",
        "async def f(): await CALL",
        "with CALL as x: assert CALL",
        "print(f'{CALL!r:>9}')",
        "match CALL:\n  case {'a': b, **c} if CALL: pass",
    ],
)
def test_any_expression_position(statement):
    assert_migrates(
        f"{IMPORT_EDGE}\n{statement.replace('CALL', f'{EDGE}(m, s, ...)')}\n",
        f"{IMPORT_LOWER}\n{statement.replace('CALL', LOWER)}\n",
        line_length=200,
    )


def test_a_call_inside_a_call():
    assert_migrates(
        f"import {OLD} as p\np.{EDGE}(p.{EDGE}(m, s, ...), p.to_model_input_spec(s))\n",
        f"{IMPORT_LOWER}, to_model_input_spec\n"
        f"lower_model({LOWER}, {PTQ}, NeutronRecipeConfig(to_model_input_spec(s), {NOISE}))\n",
        line_length=200,
    )


def test_comments_follow_their_arguments():
    assert_migrates(
        f"""
        {IMPORT_EDGE}
        x = {EDGE}(  # opening
            # above the model
            m,  # model
            (  # in_brackets
                s
            ),
            use_qat=(  # True for now
                True
            ),  # flag
            delegate_to_npu=True,  # other flag
            # use_profiling=True,
            # above what is dropped
            train_fn=None,  # dropped
            # above the target
            target=  # after the sign
            "#1"  # last
            # closing
        )  # outside
        """,
        f"""
        {IMPORT_LOWER}
        x = lower_model(  # opening
            # above the model
            m,  # model
            # True for now
            # other flag
            {QAT},  # flag
            # use_profiling=True,
            NeutronRecipeConfig(
                (  # in_brackets
                    s
                ),
                # above the target
                # after the sign
                target="#1",  # last
                {NOISE},
            ),
            # closing
        )  # outside
        """,
    )


def test_a_comment_on_a_line_of_several_arguments_outlives_the_last():
    result, _ = migrate(f"{IMPORT_EDGE}\n{EDGE}(\n  m, s, train_fn=None  # the net\n)\n")
    assert b"NeutronRecipeConfig(s, random_calibration=True),  # the net\n" in result


@pytest.mark.parametrize(
    ("binding", "is_passed"),
    [("from fit import train", True), ("train = make()", True), ("def train(m): pass", False)],
)
def test_an_idle_train_fn_is_kept_if_its_name_would_be_left_unused(binding, is_passed):
    result, _ = migrate(f"{IMPORT_EDGE}\n{binding}\n{EDGE}(m, s, train_fn=train)\n")
    assert (b"train_fn=train" in result) == is_passed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m, s, ...", f"m, {PTQ}, NeutronRecipeConfig(s, ...)"),
        ("m, s, out, ...", f"m, {PTQ}, NeutronRecipeConfig(s, ..., intermediates_dir=out)"),
        ("m, s, ..., use_qat=True", f"m, {QAT}, NeutronRecipeConfig(s, ...)"),
        ("m, ..., use_qat=True", f"m, {QAT}, NeutronRecipeConfig(...)"),
        ("..., s", f"..., {PTQ}, NeutronRecipeConfig(s, {NOISE})"),
    ],
)
def test_an_ellipsis_stands_for_more_options(before, after):
    assert_program_arguments(before, after)


@pytest.mark.parametrize("arguments", ["...", "..., use_qat=True", "m, s, ..., True"])
def test_an_ellipsis_that_hides_positions(arguments):
    assert_points_at_legacy(f"{IMPORT_EDGE}\n{EDGE}({arguments})\n", "NM101")


def test_an_ellipsis_needs_no_change_for_legacy():
    assert_points_at_legacy(f"{IMPORT_EDGE}\n{EDGE}(m, s, ..., use_qat=q)\n", to="legacy")


def test_keep_old_bytes():
    assert_migrates(
        f"{IMPORT_EDGE}\n{EDGE}(m, s, target=t)\n",
        f"{IMPORT_LOWER}\nlower_model(m, {PTQ}, "
        f"NeutronRecipeConfig(s, target=t, {NOISE}, keep_old_bytes=True))\n",
        keep_old_bytes=True,
        line_length=200,
    )


@pytest.mark.parametrize("directive", ["# noqa: F821", "# type: ignore[name-defined]  # why"])
def test_a_directive_follows_the_names_that_it_covered(directive):
    assert_migrates(
        f"{IMPORT_EDGE}\nx = {EDGE}(m, (1, 8), target=chip)  {directive}\n",
        f"""
        {IMPORT_LOWER}
        x = lower_model(  {directive}
            m,  {directive}
            {PTQ},
            NeutronRecipeConfig(
                (1, 8),
                target=chip,  {directive}
                {NOISE},
            ),
        )
        """,
    )


def test_a_directive_does_not_make_a_call_wrap():
    directive = f"  # noqa: F821 {'because ' * 9}because\n"
    assert_migrates(
        f"{IMPORT_EDGE}\n{EDGE}(m, s, ...){directive}", f"{IMPORT_LOWER}\n{LOWER}{directive}"
    )


def test_a_string_of_several_lines_is_not_reindented():
    result, _ = migrate(f'{IMPORT_EDGE}\n{EDGE}(m, s, target="""a\n  b""")\n')
    assert b'        target="""a\n  b""",\n' in result


@pytest.mark.parametrize("indent", ["  ", "\t"])
def test_the_files_own_indentation(indent):
    assert_migrates(
        f"{IMPORT_EDGE}\ndef f():\n{indent}return {EDGE}(m, s, ...).exported_program()\n",
        f"{IMPORT_LOWER}\ndef f():\n{indent}return lower_model(\n"
        f"{indent * 2}m, {PTQ}, NeutronRecipeConfig(s, ...)\n{indent}).exported_program()\n",
    )


@pytest.mark.parametrize(
    ("width", "count", "limit"), [(79, 100, 79), (79, 1, 88), (99, 1, 100), (110, 9, 120)]
)
def test_the_files_own_line_length(width, count, limit):
    filler = f"f({'x' * (width - 3)})\n" * count
    for spare, stays_on_one_line in ((0, True), (-1, False)):
        name = "y" * (limit - len(f" = {LOWER}") - spare)
        result, _ = migrate(
            f"from neutron_legacy import {EDGE}\n{filler}{name} = {EDGE}(m, s, ...)\n"
        )
        assert (LOWER.encode() in result) == stays_on_one_line


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("", 1),
        (", use_qat=True", 1),
        (", get_calibration_inputs_fn=get_random_calibration_inputs", 1),
        (", get_calibration_inputs_fn=load", 0),
        (", use_qat=True, train_fn=train", 0),
    ],
)
def test_calibration_on_noise_is_counted(arguments, count):
    _, findings = migrate(f"{IMPORT_EDGE}\n{EDGE}(m, s{arguments})\n")
    assert (findings.random_calibrations, findings.diagnostics) == (count, [])


@pytest.mark.parametrize(
    ("function", "arguments", "may_use_noise"),
    [
        (PROGRAM, "", True),
        (PROGRAM, ", dataset_dir=folder", True),
        (PROGRAM, ", dataset_dir='samples'", False),
        (PROGRAM, ", use_qat=True", True),
        (PROGRAM, ", use_qat=True, train_fn=unknown", True),
        (PROGRAM, ", use_qat=True, train_fn=mine", False),
        (PROGRAM, ", use_qat=qat, train_fn=mine", True),
        (EDGE, ", get_calibration_inputs_fn=unknown", True),
        (EDGE, ", get_calibration_inputs_fn=get_random_calibration_inputs", True),
        (EDGE, ", get_calibration_inputs_fn=mine", False),
        (EDGE, ", get_calibration_inputs_fn=lambda specs: data", False),
        (EDGE, ", get_calibration_inputs_fn=get_calibration_inputs_fn_from_dataset_dir(d)", False),
    ],
)
def test_noise_is_allowed_unless_there_evidently_is_data(function, arguments, may_use_noise):
    code = f"from {OLD} import {function}\ndef mine(x): pass\n{function}(m, s{arguments})\n"
    result, findings = migrate(code)
    assert (findings.calls_rewritten, NOISE.encode() in result) == (1, may_use_noise)


@pytest.mark.parametrize("lead", ["assert", "not", "x = 1 if", "x = é in"])
def test_a_call_with_no_space_before_it(lead):
    rest = " else 2" if lead.endswith("if") else ""
    assert_migrates(
        f"{IMPORT_EDGE}\n{lead}({EDGE})(m, s, ...){rest}\n",
        f"{IMPORT_LOWER}\n{lead} {LOWER}{rest}\n",
        line_length=200,
    )
