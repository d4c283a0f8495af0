"""Finds what a hand-written flow runs through its prepared model."""

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence

from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.analysis.values import block_of, callee, local_function

_STEPS_OF_A_RECIPE = ("move_exported_model_to_eval", "move_exported_model_to_train")

_Values = Mapping[str, ast.expr]


def _after_preparing(step: ast.Call, scopes: Scopes) -> tuple[str, list[ast.stmt]]:
    """The prepared model's variable, and the statements that follow until it is converted."""
    statement = scopes.parents[step]
    if not (isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)):
        return "", []
    block = block_of(statement, scopes)
    following = []
    for later in block[block.index(statement) + 1 :]:
        names = {callee(node, scopes) for node in ast.walk(later)}
        if "convert_pt2e" in names:
            break
        if isinstance(later, ast.For | ast.With | ast.While) or names.isdisjoint(
            _STEPS_OF_A_RECIPE
        ):
            following.append(later)
    return statement.targets[0].id, following


def _calls(statements: Sequence[ast.stmt]) -> Iterator[ast.Call]:
    return (node for s in statements for node in ast.walk(s) if isinstance(node, ast.Call))


def _calls_given(variable: str, statements: Sequence[ast.stmt]) -> Iterator[ast.Call]:
    for call in _calls(statements):
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        if last_name(call.func) != "print" and any(
            ast.unparse(value) == variable for value in values
        ):
            yield call


def inline_training(step: ast.Call, scopes: Scopes) -> tuple[str, ast.stmt, ast.stmt] | None:
    """The prepared model's variable, and the first and the last statement that train it."""
    variable, statements = _after_preparing(step, scopes)
    loops = [
        statement
        for statement in statements
        if any(last_name(call.func) == "backward" for call in _calls([statement]))
        or (isinstance(statement, ast.For) and any(_calls_given(variable, [statement])))
    ]
    # An optimizer that is made from the model must move into train_fn with the call.
    if not loops and any(
        ast.unparse(c.func) == f"{variable}.parameters" for c in _calls(statements)
    ):
        loops = [s for s in statements if any(_calls_given(variable, [s]))]
    return (variable, statements[0], loops[-1]) if loops else None


def training_call(step: ast.Call, scopes: Scopes) -> str | None:
    """A function of the prepared model that makes the user's own call."""
    variable, statements = _after_preparing(step, scopes)
    call = next(_calls_given(variable, statements), None)
    return f"lambda {variable}: {ast.unparse(call)}" if call else None


def calibration_data(step: ast.Call, scopes: Scopes) -> ast.expr | None:
    variable, statements = _after_preparing(step, scopes)
    if data := _samples(variable, statements, {}):
        return data
    for call in _calls_given(variable, statements):
        if function := local_function(call.func, scopes):
            given = _bind(call, function)
            inner = next((name for name, v in given.items() if ast.unparse(v) == variable), "")
            return _samples(inner, function.body, given)
    return None


def _bind(call: ast.Call, function: ast.FunctionDef) -> dict[str, ast.expr]:
    names = [parameter.arg for parameter in function.args.args]
    defaults = zip(reversed(names), reversed(function.args.defaults), strict=False)
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return dict(defaults) | dict(zip(names, call.args, strict=False)) | keywords


def _samples(
    variable: str,
    statements: Sequence[ast.stmt],
    values: _Values,
    loops: Sequence[ast.comprehension] = (),
) -> ast.expr | None:
    """The arguments of the model's first call, over the loops around it, as one expression."""
    values = dict(values)
    for statement in statements:
        match statement:
            case ast.For(target=target, iter=source, body=body):
                loop = ast.comprehension(target, _filled_in(source, values), [], 0)
                bound = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
                outer = {name: value for name, value in values.items() if name not in bound}
                found = _samples(variable, body, outer, [*loops, loop])
            case ast.With(body=body) | ast.If(body=body):
                found = _samples(variable, body, values, loops)
            case _:
                runs = (c for c in _calls([statement]) if ast.unparse(c.func) == variable)
                found = next(
                    (_collected(_filled_in(ast.Tuple(c.args), values), loops) for c in runs), None
                )
        if found:
            return found
        if isinstance(statement, ast.Assign):
            values |= _assigned(statement.targets[0], _filled_in(statement.value, values))
    return None


def _assigned(target: ast.expr, value: ast.expr) -> dict[str, ast.expr]:
    if isinstance(target, ast.Tuple):
        parts = (
            value.elts
            if isinstance(value, ast.Tuple)
            else [ast.Subscript(value, ast.Constant(i)) for i in range(len(target.elts))]
        )
        pairs = zip(target.elts, parts, strict=False)
        return {name.id: part for name, part in pairs if isinstance(name, ast.Name)}
    return {target.id: value} if isinstance(target, ast.Name) else {}


def _collected(inputs: ast.expr, loops: Sequence[ast.comprehension]) -> ast.expr:
    match inputs:
        case ast.Tuple(elts=[ast.Starred(value=sample)]):
            inputs = sample
    if not loops:
        return ast.List([inputs])
    target = ast.unparse(loops[0].target)
    if len(loops) == 1 and ast.unparse(inputs) in (target, f"({target},)"):
        return loops[0].iter
    return ast.ListComp(inputs, list(loops))


def _filled_in(expression: ast.expr, values: _Values) -> ast.expr:
    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return values.get(node.id, node)

    filled: ast.expr = Filler().visit(copy.deepcopy(expression))
    return filled
