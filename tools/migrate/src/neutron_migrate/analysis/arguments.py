"""Binds a call's arguments to the old function's parameters."""

import ast
from dataclasses import dataclass

from neutron_migrate.analysis.references import last_name
from neutron_migrate.model import api
from neutron_migrate.model.diagnostics import Code, Refusal


@dataclass(frozen=True)
class Argument:
    index: int
    """Its place in the call, which is also the order of evaluation."""
    parameter: str
    value: ast.expr


def is_unpacking(call: ast.Call) -> bool:
    return _hides_positions(call) or any(keyword.arg is None for keyword in call.keywords)


def _hides_positions(call: ast.Call) -> bool:
    """A `*` does, and so does a document's `...`, unless it only stands for the options."""
    hides_order = any(map(_is_ellipsis, call.args[:-1] or call.args)) and len(call.args) != 2
    return hides_order or any(isinstance(value, ast.Starred) for value in call.args)


def _is_ellipsis(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and value.value is Ellipsis


def bind(call: ast.Call, function: str, release: str | None) -> list[Argument]:
    """The spelled-out arguments under today's names, less those that no longer matter.

    `release` is the one that the code was written for, if that is known.
    """
    parameters = api.OLDER_RELEASES.get(release or "", api.CURRENT)[function]
    if _hides_positions(call) and release in api.OLDER_RELEASES:
        message = f"`*` hides positional arguments, whose order has changed since {release}"
        raise Refusal(Code.UNPACKED_ARGUMENTS, message)
    positional = [] if _hides_positions(call) else call.args
    if len(positional) > 2 and _is_ellipsis(positional[-1]):
        last = len(positional) - 1
        parameters = (*parameters[:last], api.ELLIPSIS, *parameters[last:])
    if release is None:
        for index, value in enumerate(positional):
            _refuse_older_order(function, index, value)
    if len(positional) > len(parameters):
        message = f"`{function}` takes at most {len(parameters)} positional arguments"
        raise Refusal(Code.INVALID_CALL, message)

    bound = {parameters[i]: Argument(i, parameters[i], value) for i, value in enumerate(positional)}
    for index, keyword in enumerate(call.keywords, len(call.args)):
        if keyword.arg is None:
            continue
        name = keyword.arg
        if release in api.OLDER_RELEASES:
            name = api.RENAMED_PARAMETERS.get(name, name)
        if name not in parameters:
            if release is None and name in (api.FLAVOR, api.NEW_FLOW, *api.RENAMED_PARAMETERS):
                raise Refusal(Code.OLDER_ORDER, f"`{name}` is a parameter of an older release")
            raise Refusal(Code.INVALID_CALL, f"`{function}` has no parameter `{name}`")
        if name in bound:
            raise Refusal(Code.INVALID_CALL, f"`{name}` is given twice")
        bound[name] = Argument(index, name, keyword.value)

    for required in parameters[:2]:
        if required not in bound and not is_unpacking(call):
            raise Refusal(Code.INVALID_CALL, f"`{required}` is missing")
    return [argument for argument in bound.values() if _still_matters(argument)]


def is_current(call: ast.Call, function: str, arguments: list[Argument]) -> bool:
    """Whether today's signature reads the call, as it stands, as `arguments`."""
    names = api.CURRENT[function][: len(call.args)] + tuple(k.arg for k in call.keywords if k.arg)
    return _hides_positions(call) or (
        len(names) == len(arguments)
        and all(
            a.parameter in (name, api.ELLIPSIS) for name, a in zip(names, arguments, strict=True)
        )
    )


def _still_matters(argument: Argument) -> bool:
    value = argument.value
    if argument.parameter == api.NEW_FLOW:
        if isinstance(value, ast.Constant) and value.value:
            return False
        raise Refusal(
            Code.REMOVED_PARAMETER, f"`{api.NEW_FLOW}` is gone: the new flow is always on"
        )
    if argument.parameter == api.FLAVOR:
        message = f"`{api.FLAVOR}` is gone: the installed SDK is always used"
        raise Refusal(Code.REMOVED_PARAMETER, message)
    return True


def _refuse_older_order(function: str, index: int, value: ast.expr) -> None:
    today = api.CURRENT[function][index : index + 1]
    if today and _looks_like(value, today[0]):
        return
    for release, signatures in reversed(api.OLDER_RELEASES.items()):
        then = signatures[function][index : index + 1]
        if then and _looks_like(value, then[0]):
            message = f"argument {index + 1} looks like `{then[0]}`, as ExecuTorch {release} had it"
            raise Refusal(Code.OLDER_ORDER, message)


def _looks_like(value: ast.expr, parameter: str) -> bool:
    match value:
        case ast.Constant(value=None):
            return parameter not in api.BOOLEAN_PARAMETERS
        case ast.Constant(value=str(text)):
            is_flavor = text.startswith("SDK_")
            return parameter in api.TEXT_PARAMETERS and is_flavor == (parameter == api.FLAVOR)
        case ast.Constant(value=int()) | ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return parameter in api.BOOLEAN_PARAMETERS
        case ast.Lambda():
            return parameter in api.FUNCTION_PARAMETERS
        case ast.Call(func=function):
            return last_name(function).lower() == parameter.replace("_", "")
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            pass
        case _:
            name = last_name(value)
    words = name.lower().split("_")
    if parameter == "use_qat":
        return "qat" in words and words[-1] not in ("dir", "path", "fn")
    return parameter in name.lower() or (parameter == api.FLAVOR and "flavor" in words)
