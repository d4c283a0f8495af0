"""Generated calls are run before and after, against modules that record what they receive."""

import ast
import builtins
import re
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.helpers import EDGE, OLD, PROGRAM, labels, migrate

DEFAULTS = {
    "operators_not_to_delegate": None,
    "get_calibration_inputs_fn": None,
    "target": "imxrt700",
    "intermediates_dir": None,
    "use_qat": False,
    "train_fn": None,
    "remove_quant_io_ops": False,
    "use_neutron_for_format_conversion": True,
    "dataset_dir": None,
    "delegate_to_npu": True,
}
# The positional parameters, and then some of the later ones.
SIGNATURES = {
    EDGE: (
        "model input_spec operators_not_to_delegate get_calibration_inputs_fn target "
        "intermediates_dir use_qat train_fn remove_quant_io_ops",
        "use_neutron_for_format_conversion delegate_to_npu",
    ),
    PROGRAM: (
        "model input_spec intermediates_dir use_qat train_fn use_neutron_for_format_conversion "
        "dataset_dir delegate_to_npu",
        "operators_not_to_delegate remove_quant_io_ops",
    ),
}


def received(function, arguments):
    """What decides the exported program."""
    values = DEFAULTS | arguments | {"function": function}
    for name, default in DEFAULTS.items():
        if isinstance(default, bool):
            values[name] = bool(values[name])
    values["train_fn"] = (values["use_qat"] and values["train_fn"]) or None
    return values


def old_function(function: str):
    def call(*args, **kwargs):
        arguments = dict(zip(SIGNATURES[function][0].split(), args, strict=False)) | kwargs
        return received(function, arguments | {"dataset_dir": arguments.get("dataset_dir") or None})

    return call


def from_flags(*, use_qat=False, delegate_to_npu=True):
    return {"use_qat": use_qat, "delegate_to_npu": delegate_to_npu}


def recipe_config(input_spec, *, calibration_data=None, random_calibration=False, **options):
    assert random_calibration or calibration_data, "the export would be refused"
    assert not {"dataset_dir", "use_qat", "delegate_to_npu"} & set(options)
    return {"input_spec": input_spec, "dataset_dir": calibration_data, **options}


def export_model(model, recipe_type, config):
    result = received(PROGRAM, {"model": model} | recipe_type | config)
    return SimpleNamespace(get_executorch_program_manager=lambda: result)


OLD_MODULE = SimpleNamespace(**{function: old_function(function) for function in SIGNATURES})
RECIPES = SimpleNamespace(
    NeutronRecipeConfig=recipe_config,
    NXPRecipeType=SimpleNamespace(
        from_flags=from_flags,
        INT8_PTQ_NEUTRON=from_flags(),
        INT8_QAT_NEUTRON=from_flags(use_qat=True),
        INT8_PTQ_NO_DELEGATE=from_flags(delegate_to_npu=False),
        INT8_QAT_NO_DELEGATE=from_flags(use_qat=True, delegate_to_npu=False),
    ),
    export_model=export_model,
    lower_model=lambda model, recipe_type, config: received(
        EDGE, {"model": model} | recipe_type | config
    ),
)


def run(code):
    """What the export received, and the side effects in their order."""
    state = SimpleNamespace(count=0)
    effects = []

    def tick(number):
        effects.append(number)
        state.count += 1
        return state.count

    modules = {OLD: OLD_MODULE, "neutron_legacy": OLD_MODULE, "neutron_recipes": RECIPES}
    names = {"tick": tick, "state": state, "yes": "yes", "empty": "", "shared": 0}
    names["__builtins__"] = vars(builtins) | {"__import__": lambda name, *_: modules[name]}
    exec(code, names)
    return names["result"], effects


VALUES = st.sampled_from(
    [
        *("None", "True", "False", "''", "'text'", "yes", "empty", "(1,\n 2)"),
        *("tick({})", "state.count", "shared", "(shared := {} + 1)", "empty if yes else yes"),
    ]
)
GAPS = st.sampled_from([" ", "\n", "  # note {}\n", "\n    # note {}\n\t"])


@st.composite
def programs(draw) -> bytes:
    function = draw(st.sampled_from(list(SIGNATURES)))
    positional, later = (names.split() for names in SIGNATURES[function])
    count = draw(st.integers(0, len(positional)))
    optional = draw(st.lists(st.sampled_from(positional[2:] + later), unique=True, max_size=5))
    keywords = [name for name in positional[:2] + optional if name not in positional[:count]]
    leads = [""] * count + [f"{name}=" for name in draw(st.permutations(keywords))]
    arguments = [(draw(GAPS) + lead + draw(VALUES)).format(i, i) for i, lead in enumerate(leads)]
    text = ",".join(arguments) + draw(st.sampled_from(["", ","])) + draw(GAPS).format("last")
    return f"from {OLD} import {function}\nresult = {function}({text})\n".encode()


def comments(code: bytes) -> list[bytes]:
    found = re.findall(rb"#.*", code)
    assert len(found) == len(set(found))
    return found


def dropped(before, after):
    """How many options are gone. The two flags are not, since they become the recipe type."""
    old, new = (ast.parse(code).body[-1].value for code in (before, after))
    names = [*SIGNATURES[old.func.id][0].split()[: len(old.args)], *(k.arg for k in old.keywords)]
    kept = {node.arg for node in ast.walk(new) if isinstance(node, ast.keyword)}
    kept |= {"dataset_dir"} if "calibration_data" in kept else set()
    return len(set(names) - kept - {"model", "input_spec", "use_qat", "delegate_to_npu"})


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(programs(), st.integers(40, 120))
def test_a_migrated_call_does_the_same(before, line_length):
    options = {"from_version": "1.6", "line_length": line_length}
    after, findings = migrate(before, **options)

    assert (findings.calls_rewritten, labels(findings)) in [(1, []), (0, ["NM105"])]
    assert OLD.encode() not in after
    assert run(after) == run(before)
    assert set(comments(after)) <= set(comments(before))
    # Only an argument that is dropped may take comments along: those above and beside it.
    assert len(comments(after)) >= len(comments(before)) - 2 * dropped(before, after)
    assert migrate(after, **options)[0] == after
