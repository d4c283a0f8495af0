import pytest

from migrate.helpers import (
    AFTER,
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    LOWER,
    OLD,
    PTQ,
    assert_migrates,
    assert_points_at_legacy,
    assert_unchanged,
    migrate,
)

PACKAGE = "executorch.backends.nxp.tests"
CALL = f"{EDGE}(m, s, ...)"
# Beside a star import, a name that nothing else binds might come from it.
INPUTS = "m, s = 1, 2\n"


@pytest.mark.parametrize(
    "code",
    [
        f"from executorch.backends.nxp.tests_models.utils import {EDGE}\n{CALL}",
        f"from neutron_legacy.other import {EDGE}\n{CALL}",
        f"def {EDGE}(m, s): pass\n{CALL}",
        f"import executorch.exir\nexecutorch.exir.{CALL}",
        f'"""Replaces {OLD}."""\n# {IMPORT_EDGE}',
        "from neutron_legacy import to_edge_program\nto_edge_program(m, s, ...)",
        "import neutron_legacy\nprint(neutron_legacy.neutron_target_spec, neutron_legacy)",
        "from executorch import backends\nbackends.xnnpack",
        "import executorch.exir\nexecutorch.runtime",
        "path = 'neutron_legacy.py'",
    ],
)
def test_other_code_is_left(code):
    assert_unchanged(code)


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        (IMPORT_EDGE, EDGE),
        (f"from neutron_legacy import {EDGE}", EDGE),
        (f"{IMPORT_EDGE} as lower", "lower"),
        (f"from {OLD} import \\\n    {EDGE}", EDGE),
        (f"from {OLD} import (\n    {EDGE},\n)", EDGE),
        (f"from {OLD} import *", EDGE),
        ("from neutron_legacy import *", EDGE),
        (f"import {OLD} as p", f"p.{EDGE}"),
        (f"import {OLD}", f"{OLD}.{EDGE}"),
        ("import neutron_legacy", f"neutron_legacy.{EDGE}"),
        (f"from {PACKAGE} import executorch_pipeline", f"executorch_pipeline.{EDGE}"),
        (IMPORT_EDGE, f"({EDGE})"),
    ],
)
def test_every_import_form(statement, name):
    assert_migrates(f"{INPUTS}{statement}\n{name}(m, s, ...)\n", INPUTS + AFTER)


@pytest.mark.parametrize(
    "template",
    [
        "# above\nIMPORT  # beside\n# below\nCALL\n",
        "IMPORT  # noqa: E402\nCALL\n",
        "import sys\nsys.path.insert(0, '..')\nIMPORT\nCALL\n",
        "pytest.importorskip('torch')\nIMPORT\nCALL\n",
        "try:\n    IMPORT\n    HAVE = True\nexcept ImportError:\n    HAVE = False\nCALL\n",
        "def f():\n    IMPORT\n    return CALL\n",
        "def f():\n    return CALL\nIMPORT\n",
        "IMPORT\ndef f(): CALL\nIMPORT\ndef g(): CALL\n",
        "if a: pass\nelse: IMPORT\nCALL\n",
        "import os; IMPORT; CALL  # all\n",
        "def f():\n    IMPORT\n    CALL\ndef g():\n    IMPORT\n    CALL\n",
    ],
)
def test_the_new_import_stands_where_the_old_one_stood(template):
    assert_migrates(
        template.replace("IMPORT", IMPORT_EDGE).replace("CALL", CALL),
        template.replace("IMPORT", IMPORT_LOWER).replace("CALL", LOWER),
        line_length=200,
    )


@pytest.mark.parametrize(
    "other",
    [
        f"def f({EDGE}): CALL",
        f"def f():\n    CALL\n    {EDGE} = 1",
        f"[CALL for {EDGE} in x]",
        f"def f():\n    [({EDGE} := y) for y in x]\n    CALL",
        f"def f():\n    try: pass\n    except E as {EDGE}: CALL",
        f"{EDGE} = other\nCALL",
        f"from elsewhere import {EDGE}\nCALL",
        f"def {EDGE}(m, s): pass\nCALL",
    ],
)
def test_a_name_bound_again_is_another_function(other):
    other = other.replace("CALL", CALL)
    assert_migrates(f"{IMPORT_EDGE}\n{CALL}\n{other}\n", f"{AFTER}{other}\n")


@pytest.mark.parametrize(
    "template",
    [
        f"class A:\n    def {EDGE}(self): CALL",
        f"def f({EDGE}):\n    def g():\n        global {EDGE}\n        CALL",
        f"[1 for {EDGE} in CALL]",
    ],
)
def test_an_inner_name_that_does_not_hide_the_import(template):
    assert_migrates(
        f"{IMPORT_EDGE}\n{template.replace('CALL', CALL)}\n",
        f"{IMPORT_LOWER}\n{template.replace('CALL', LOWER)}\n",
        line_length=120,
    )


@pytest.mark.parametrize(
    ("first", "second"), [("neutron_legacy", OLD), (OLD, "neutron_legacy")], ids=["new", "old"]
)
def test_a_fallback_with_equal_branches_is_removed(first, second):
    code = f"""
        def f():
            try:
                # why
                from {first} import {EDGE}
            except (ImportError, ModuleNotFoundError):  # older
                from {second} import {EDGE}  # type: ignore[no-redef]
            {CALL}
        """
    start = "def f():\n    # why\n    "
    assert_migrates(code, f"{start}{IMPORT_LOWER}\n    {LOWER}\n")
    assert_migrates(code, f"{start}from neutron_legacy import {EDGE}\n    {CALL}\n", to="legacy")


@pytest.mark.parametrize("more", ["\n import fallback", "\n warn()", "\nelse:\n ok()"])
def test_a_fallback_that_does_more_stays(more):
    template = f"try:\n IMPORT\nexcept ImportError:\n IMPORT{more}\nCALL\n"
    result, _ = migrate(template.replace("IMPORT", IMPORT_EDGE).replace("CALL", CALL))
    assert result.count(IMPORT_LOWER.encode()) == 2


@pytest.mark.parametrize(
    "template",
    [
        "OLD\nfrom executorch.exir import a\nNEW\nfrom torch import b",
        "import torch\nOLD\nfrom kgb import (\n    a,\n)  # why\nNEW\n\nfrom app import b",
        "from executorch.a import a\nOLD\nimport kgb\nNEW\nimport numpy",
        "import torch\n\nOLD\n\nfrom executorch.exir import a\nNEW\n",
        "OLD\nNEW\nfrom lib import a\nfrom executorch.exir import b",
        "OLD\nNEW\nfrom executorch.exir import *",
        "# Must come first.\nOLD\nNEW\nfrom executorch.exir import a",
        "OLD\nNEW\n# isort: split\nfrom executorch.exir import a",
    ],
)
def test_a_new_import_takes_its_place_in_a_sorted_block(template):
    before = template.replace("\nNEW", "").replace("OLD", IMPORT_EDGE)
    after = template.replace("OLD\n\n", "").replace("OLD\n", "").replace("NEW", IMPORT_LOWER)
    assert_migrates(f"{before}\n{CALL}\n", f"{after}\n{LOWER}\n")


def test_names_are_sorted_as_in_the_rest_of_the_file():
    other = "from app import helper, Model\n"
    new = "from neutron_recipes import lower_model, NeutronRecipeConfig, NXPRecipeType"
    assert_migrates(f"{other}{IMPORT_EDGE}\n{CALL}\n", f"{other}{new}\n{LOWER}\n")


@pytest.mark.parametrize(
    ("comment", "marked"),
    [
        ("# noqa: E402", "# noqa: E402, F401"),
        ("# noqa", "# noqa"),
        ("# why", "# noqa: F401  # why"),
    ],
)
def test_an_import_that_only_other_files_use_is_marked(comment, marked):
    code = f"from neutron_legacy import {EDGE}  {comment}\n{CALL}\n"
    result, _ = migrate(code, imported_elsewhere=frozenset({EDGE}))
    assert result.decode().splitlines()[0] == f"from neutron_legacy import {EDGE}  {marked}"


def test_names_in_use_are_not_shadowed():
    rest = "def f(lower_model, neutron_lower_model): return NXPRecipeType\n"
    assert_migrates(
        f"{IMPORT_EDGE}\n{CALL}\n{rest}",
        "from neutron_recipes import NeutronRecipeConfig, NXPRecipeType as RecipeNXPRecipeType, "
        "lower_model as neutron_lower_model2\n"
        f"neutron_lower_model2(m, Recipe{PTQ}, NeutronRecipeConfig(s, ...))\n{rest}",
        line_length=200,
    )


def test_a_module_that_is_already_imported_is_not_aliased():
    other = "import neutron_legacy\nneutron_legacy.to_edge_program\n"
    assert_points_at_legacy(f"{other}import {OLD}\n{OLD}.{CALL}\n", to="legacy")


def test_a_local_import_does_not_hide_the_modules_own():
    start = "from neutron_recipes import lower_model\ndef f():\n lower_model()\n"
    assert_migrates(
        f"{start} {IMPORT_EDGE}\n {CALL}\n",
        f"{start} {IMPORT_LOWER} as neutron_lower_model\n neutron_{LOWER}\n",
        line_length=200,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"{IMPORT_EDGE}\nfrom neutron_recipes import lower_model", IMPORT_LOWER),
        (f"{IMPORT_EDGE}\nimport os\n{IMPORT_LOWER}", f"import os\n{IMPORT_LOWER}"),
        (
            f"{IMPORT_EDGE}\nfrom {OLD} import get_example_input",
            IMPORT_LOWER.replace("lower_model", "get_example_input, lower_model"),
        ),
    ],
)
def test_neighbouring_imports_are_not_repeated(before, after):
    assert_migrates(f"{before}\n{CALL}\n", f"{after}\n{LOWER}\n", line_length=100)


def test_helpers_move_and_comments_follow_their_names():
    assert_migrates(
        f"""
        from {OLD} import (  # noqa: E402
            # the spec
            ModelInputSpec as Spec,
            _get_example_input,
            neutron_target_spec,  # the chip
            {EDGE},  # the function
            # more to come
        )
        {CALL}
        """,
        f"""
        from neutron_legacy import (  # noqa: E402
            neutron_target_spec,  # the chip
            # more to come
        )
        from neutron_recipes import (  # noqa: E402
            # the spec
            ModelInputSpec as Spec,
            NeutronRecipeConfig,
            NXPRecipeType,
            get_example_input as _get_example_input,
            lower_model,  # the function
        )
        {LOWER}
        """,
    )


def test_helpers_reached_through_the_module_or_a_star():
    after = "from neutron_legacy import to_edge_program\nfrom neutron_recipes import ModelInputSpec"
    uses = "\nto_edge_program(m, ModelInputSpec(s))\n"
    assert_migrates(f"import {OLD} as p\np.to_edge_program(m, p.ModelInputSpec(s))\n", after + uses)
    assert_migrates(f"{INPUTS}from {OLD} import *{uses}", INPUTS + after + uses)


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        (f"import os, {OLD} as p", "import os", "p"),
        (f"from {PACKAGE} import executorch_pipeline as p, x", f"from {PACKAGE} import x", "p"),
        (
            "from executorch.backends import nxp",
            "from executorch.backends import nxp  # noqa: F401",
            "nxp.tests.executorch_pipeline",
        ),
    ],
)
def test_other_names_in_the_statement_stay(before, after, name):
    assert_migrates(f"{before}\n{name}.{CALL}\n", f"{after}\n{AFTER}")


def test_a_dotted_import_stays_while_its_package_is_needed():
    use = "executorch.exir.to_edge(x)\n"
    assert_migrates(f"import {OLD}\n{OLD}.{CALL}\n{use}", f"import {OLD}\n{AFTER}{use}", "NM202")
    own = "import executorch.exir\n"
    assert_migrates(f"import {OLD}\n{own}{OLD}.{CALL}\n{use}", f"{own}{AFTER}{use}")


def test_a_star_stays_while_it_may_supply_other_names():
    star, use = f"{INPUTS}from {OLD} import *\n", "torch.ones(ModelInputSpec)\n"
    assert_migrates(f"{star}{CALL}\n{use}", f"{star}{AFTER}{use}", "NM202")


@pytest.mark.parametrize(
    "code",
    [
        f"{IMPORT_EDGE}, ModelInputSpec\n{CALL}\ng = {EDGE}\n{EDGE}(**options)\n",
        f"from {OLD} import (\n  {EDGE} ,  # why\n  _get_example_input\n)\n",
        f"{INPUTS}from {OLD} import *\n{CALL}\n",
        f"from {OLD} import *\nfrom {OLD} import _get_example_input\n",
        f"import {OLD} as p\np.{CALL}\n",
        f"import {OLD}\n{OLD}.{CALL}\n",
        f"import {OLD} as p\npatch('neutron_legacy.{EDGE}')\n",
    ],
)
def test_to_legacy_only_swaps_the_imports(code):
    assert_points_at_legacy(code, to="legacy")


def test_to_legacy_keeps_the_name_of_the_module():
    assert_migrates(
        f"from {PACKAGE} import (\n  executorch_pipeline,  # why\n)\nexecutorch_pipeline.{CALL}\n",
        f"# why\nimport neutron_legacy as executorch_pipeline\nexecutorch_pipeline.{CALL}\n",
        to="legacy",
    )
