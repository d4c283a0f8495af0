"""The shim's names and parameters against the installed ExecuTorch's, so that drift shows."""

import ast
import dataclasses
import inspect
from typing import get_origin

import pytest

import neutron_legacy
from neutron_legacy import to_quantized_edge_program, to_quantized_executorch_program
from neutron_recipes import NeutronError
from support import models
from support.models import VECTOR
from support.reference import old


def defined_names(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (target.id for target in node.targets)


def parameters(function):
    return [
        (each.name, each.kind, getattr(each.default, "__name__", each.default))
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("name", list(defined_names(old)))
def test_each_name_is_there_with_the_same_parameters(name):
    theirs, ours = getattr(old, name), getattr(neutron_legacy, name)
    if inspect.isfunction(theirs) or dataclasses.is_dataclass(theirs):
        assert parameters(ours) == parameters(theirs)
    else:
        assert (get_origin(ours) or type(ours)) is (get_origin(theirs) or type(theirs))


def test_no_public_name_is_ours_alone():
    assert set(neutron_legacy.__all__) == {name.lstrip("_") for name in defined_names(old)}
    assert neutron_legacy._get_example_input is neutron_legacy.get_example_input
    assert neutron_legacy._get_default_quantizer is neutron_legacy.get_default_quantizer
    assert neutron_legacy.neutron_target_spec.get_name() == old.neutron_target_spec.get_name()


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (to_quantized_executorch_program, [True], {}, "intermediates_dir=True.*use_qat moved"),
        (to_quantized_executorch_program, [False], {}, "intermediates_dir=False"),
        (to_quantized_executorch_program, [None, print], {}, "train_fn moved"),
        (to_quantized_executorch_program, [None, True, False], {}, "train_fn=False"),
        (to_quantized_edge_program, [None, "imxrt700"], {}, "where target was"),
        (to_quantized_edge_program, [None, list, "imxrt700", True], {}, "use_qat moved"),
        (to_quantized_edge_program, [], {"use_new_flow_neutron_c": True}, "always on"),
    ],
)
def test_a_value_in_an_older_place_says_what_moved(function, arguments, options, message):
    with pytest.raises(TypeError, match=message) as raised:
        function(models.linear(), VECTOR, *arguments, **options)
    assert isinstance(raised.value, NeutronError)
    assert "--from-version" in str(raised.value)
