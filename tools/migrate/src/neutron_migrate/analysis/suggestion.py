"""Words the recipe call that replaces a hand-written flow, in the user's own expressions."""

import ast
from collections.abc import Iterator
from textwrap import shorten

from neutron_migrate.analysis.feeding import calibration_data, inline_training, training_call
from neutron_migrate.analysis.flows import Flow
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.analysis.values import (
    argument,
    callee,
    certain_value,
    evident_tensors,
    likely_value,
)
from neutron_migrate.model import api

_CAPTURES = ("export", "export_for_training", "export_to_edge")
_COMPILE_OPTIONS = (
    "intermediates_dir",
    "operators_not_to_delegate",
    "use_neutron_for_format_conversion",
    "fetch_constants_to_sram",
    "dump_kernel_selection_code",
    "use_profiling",
)
_LAYOUT = "torch.contiguous_format if x.is_contiguous() else torch.channels_last"


def suggest(flow: Flow, scopes: Scopes, has_layouts: bool) -> str:
    """`has_layouts`: the file speaks of channels-last tensors."""
    model, example = _captured(argument(flow.step, 0, "model"), scopes)
    example = example or _captured(_lowered_program(flow, scopes), scopes)[1]
    data, advice = _data(flow, scopes)
    fields = {**data, **dict(_lowering_options(flow, scopes))}
    given = [f"{name}={text}" for name, text in fields.items() if text != "None"]
    config = ", ".join([_input_spec(example, scopes, has_layouts), *given])
    call = (
        f"export_model({_text(model)}, {_recipe_type(flow, scopes)}, NeutronRecipeConfig({config}))"
    )
    return f"this export is written out by hand; {advice}one call replaces it: `{call}`"


def _text(expression: ast.expr | None) -> str:
    return ast.unparse(expression) if expression else api.ELLIPSIS


def _captured(graph: ast.expr | None, scopes: Scopes) -> tuple[ast.expr | None, ast.expr | None]:
    """The model and the example inputs that a graph was made from."""
    value = graph and likely_value(graph, scopes)
    match value:
        case ast.Call(func=ast.Attribute(value=program, attr="module")):
            value = likely_value(program, scopes)
    if value and callee(value, scopes) in _CAPTURES:
        return argument(value, 0, "mod"), argument(value, 1, "args")
    return graph, None


def _lowered_program(flow: Flow, scopes: Scopes) -> ast.expr | None:
    match flow.lowering.call:
        case ast.Call(func=ast.Attribute(value=edge, attr="to_backend")):
            made = likely_value(edge, scopes)
            return made if callee(made, scopes) in _CAPTURES else argument(made, 0, "programs")
    return argument(flow.lowering.call, 0, "programs")


def _input_spec(example: ast.expr | None, scopes: Scopes, has_layouts: bool) -> str:
    if tensors := evident_tensors(example, scopes):
        text = ", ".join(map(str, tensors))
        return text if len(tensors) == 1 and text.startswith("(") else f"[{text}]"
    if example is None:
        return api.ELLIPSIS
    fields = f"x.shape, x.dtype, {_LAYOUT}" if has_layouts else "x.shape, x.dtype"
    inputs = ast.unparse(ast.comprehension(ast.Name("x"), example, [], 0))
    return f"[ModelInputSpec({fields}){inputs}]"


def _recipe_type(flow: Flow, scopes: Scopes) -> str:
    name = callee(flow.step, scopes)
    is_qat = argument(flow.step, 3, "is_qat") if name == api.QUANTIZATION_STEP else None
    flags = {"use_qat": ast.unparse(is_qat) if is_qat else str(name == "prepare_qat_pt2e")}
    if flow.lowering.condition:
        flags["delegate_to_npu"] = ast.unparse(flow.lowering.condition)
    elif flags["use_qat"] in ("True", "False"):
        return f"NXPRecipeType.INT8_{'QAT' if flags['use_qat'] == 'True' else 'PTQ'}_NEUTRON"
    given = (f"{name}={text}" for name, text in flags.items() if text != "False")
    return f"NXPRecipeType.from_flags({', '.join(given)})"


def _data(flow: Flow, scopes: Scopes) -> tuple[dict[str, str], str]:
    """The config's fields that feed the model, and what the user must do first."""
    step, name = flow.step, callee(flow.step, scopes)
    if name == api.QUANTIZATION_STEP:
        train_fn = argument(step, 4, "train_fn")
        fields = _calibration(argument(step, 1, "calibration_inputs"), scopes)
        return fields | ({"train_fn": _text(train_fn)} if train_fn else {}), ""
    if name == "prepare_qat_pt2e":
        if loop := inline_training(step, scopes):
            variable, first, last = loop
            return {"train_fn": "train"}, f"with {_span(first, last)} in `def train({variable})`, "
        if call := training_call(step, scopes):
            return {"train_fn": call}, ""
    return _calibration(calibration_data(step, scopes), scopes), ""


def _calibration(data: ast.expr | None, scopes: Scopes) -> dict[str, str]:
    """Noise is asked for as such, so that it is not taken for real samples."""
    value = data and certain_value(data, scopes)
    if value and (_text(value) == "None" or callee(value, scopes) == api.RANDOM_INPUTS):
        return {"random_calibration": "True"}
    return {"calibration_data": _text(data)}


def _span(first: ast.stmt, last: ast.stmt) -> str:
    """Line numbers would be wrong in a notebook or a page."""
    heads = (ast.unparse(statement).partition("\n")[0].rstrip(":") for statement in (first, last))
    start, loop = (shorten(head, 60, placeholder=" ...") for head in heads)
    return (
        f"the loop `{loop}`" if first is last else f"the code from `{start}` to the end of `{loop}`"
    )


def _lowering_options(flow: Flow, scopes: Scopes) -> Iterator[tuple[str, str]]:
    partitioner = flow.lowering.partitioner
    spec = argument(partitioner, 0, "compile_spec")
    spec = spec and likely_value(spec, scopes)
    if spec and callee(spec, scopes) == "generate_neutron_compile_spec":
        if target := argument(spec, 0, "config"):
            yield "target", ast.unparse(target)
        for name in _COMPILE_OPTIONS:
            if value := argument(spec, None, name):
                yield name, ast.unparse(value)
    if options := argument(partitioner, 2, "custom_delegation_options"):
        yield "custom_delegation_options", ast.unparse(options)
    if flow.int8_pass:
        yield "remove_quant_io_ops", _condition(flow.int8_pass, flow.lowering.call, scopes)


def _condition(call: ast.Call, lowering: ast.Call, scopes: Scopes) -> str:
    """Under which the call runs, once the lowering has."""
    shared = set(scopes.ancestors(lowering))
    path = set(scopes.ancestors(call))
    for node in scopes.ancestors(call):
        if isinstance(node, ast.If) and node not in shared:
            return ast.unparse(
                node.test if path.intersection(node.body) else ast.UnaryOp(ast.Not(), node.test)
            )
    return "True"
