"""Finds exports that are written out by hand: quantized for Neutron, then partitioned for it."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes
from neutron_migrate.analysis.values import argument, callee, likely_value, local_function
from neutron_migrate.model import api

# Each function that starts quantization, with the position of its quantizer.
_STEPS = {"prepare_pt2e": 1, "prepare_qat_pt2e": 1, api.QUANTIZATION_STEP: 2}
# Each function that partitions, with the position of its partitioners.
_LOWERINGS = {"to_edge_transform_and_lower": 2, "to_backend": 0}


@dataclass(frozen=True)
class Lowering:
    call: ast.Call
    partitioner: ast.Call
    condition: ast.expr | None
    """As in `[partitioner] if condition else []`."""


@dataclass(frozen=True)
class Flow:
    step: ast.Call
    lowering: Lowering
    int8_pass: ast.Call | None


def find_flows(scopes: Scopes) -> Iterator[Flow]:
    steps = _by_function(_calls_of(_STEPS, scopes), scopes)
    lowerings = _by_function(_calls_of(_LOWERINGS, scopes), scopes)
    int8_passes = _by_function(_calls_of(["RemoveIOQuantOpsPass"], scopes), scopes)
    # A function that only quantizes may hand its result to one that only lowers.
    apart = [call for home, calls in lowerings.items() if home not in steps for call in calls]
    for home, calls in steps.items():
        is_handed_on = home is None or any(isinstance(n, ast.Return) for n in ast.walk(home))
        for step in filter(partial(_quantizes_for_neutron, scopes=scopes), calls):
            beside = (c for c in lowerings.get(home, ()) if (c.end_lineno or 0) >= step.lineno)
            call = next(chain(beside, apart if is_handed_on else ()), None)
            if call and (lowering := _for_neutron_alone(call, scopes)):
                int8_pass = next(iter(int8_passes.get(_function_of(call, scopes), ())), None)
                yield Flow(step, lowering, int8_pass)


def _calls_of(functions: Collection[str], scopes: Scopes) -> Iterator[ast.Call]:
    aliases = {
        a.asname for statement, _ in scopes.imports for a in statement.names if a.name in functions
    }
    names = aliases.union(functions)
    return (
        c for c in scopes.calls if last_name(c.func) in names and callee(c, scopes) in functions
    )


def _by_function(
    calls: Iterator[ast.Call], scopes: Scopes
) -> dict[ast.FunctionDef | None, list[ast.Call]]:
    found: dict[ast.FunctionDef | None, list[ast.Call]] = {}
    for call in calls:
        found.setdefault(_function_of(call, scopes), []).append(call)
    return found


def _function_of(node: ast.AST, scopes: Scopes) -> ast.FunctionDef | None:
    return next((n for n in scopes.ancestors(node) if isinstance(n, ast.FunctionDef)), None)


def _quantizes_for_neutron(call: ast.Call, scopes: Scopes) -> bool:
    quantizer = argument(call, _STEPS[callee(call, scopes)], "quantizer")
    return (
        quantizer is not None and callee(_made_by(quantizer, scopes), scopes) == "NeutronQuantizer"
    )


def _made_by(expression: ast.expr, scopes: Scopes) -> ast.expr:
    """Looks into a factory function too."""
    value = likely_value(expression, scopes)
    function = local_function(value.func, scopes) if isinstance(value, ast.Call) else None
    match function:
        case ast.FunctionDef(body=[*_, ast.Return(value=ast.expr() as result)]):
            return likely_value(result, scopes)
    return value


def _for_neutron_alone(call: ast.Call, scopes: Scopes) -> Lowering | None:
    given = argument(call, _LOWERINGS[callee(call, scopes)], "partitioner")
    if given is None:
        return None
    value, condition = _made_by(given, scopes), None
    if isinstance(value, ast.IfExp) and ast.unparse(value.orelse) in ("[]", "None"):
        condition, value = value.test, _made_by(value.body, scopes)
    if isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1:
        value = _made_by(value.elts[0], scopes)
    is_stock = callee(value, scopes) == "NeutronPartitioner" and not argument(
        value, 5, "check_op_support"
    )
    return Lowering(call, value, condition) if is_stock and isinstance(value, ast.Call) else None
