import inspect
import warnings

import executorch.export
import pytest
from executorch.exir._warnings import deprecated, experimental
from torch import nn

import neutron_legacy
from support.models import VECTOR
from support.programs import run_python

RECIPE_API = ("ExportRecipe", "ExportSession", "export")
FUNCTIONS = {
    "to_quantized_executorch_program": "export_model",
    "to_quantized_edge_program": "lower_model",
}


@pytest.fixture
def mark(monkeypatch):
    """Make the installed ExecuTorch's recipe API carry exactly the given marks."""

    def apply(**decorators):
        for name in RECIPE_API:
            decorate = decorators[name]("a reason") if name in decorators else lambda cls: cls
            monkeypatch.setattr(executorch.export, name, decorate(type(name, (), {})))

    return apply


def warnings_of(function_name="to_quantized_edge_program"):
    """Call with no model: the gate has acted by the time that the call is refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(TypeError, match="The model must be"):
            getattr(neutron_legacy, function_name)(None, VECTOR)
    return caught


def test_importing_and_exporting_work_under_w_error():
    result = run_python(
        """
        import warnings
        warnings.simplefilter("error")
        import torch, neutron_legacy
        program = neutron_legacy.to_quantized_executorch_program(torch.nn.Linear(16, 8), (1, 16))
        print(b"NeutronBackend" in program.buffer)
        """
    )
    assert result.stdout == "True\n"


@pytest.mark.parametrize("decorator", [experimental, deprecated])
@pytest.mark.parametrize("name", RECIPE_API)
def test_any_mark_keeps_the_gate_shut(mark, name, decorator):
    mark(**{name: decorator})
    assert warnings_of() == []


@pytest.mark.parametrize(("function", "replacement"), FUNCTIONS.items())
def test_without_marks_each_call_warns_once_at_the_callers_line(mark, function, replacement):
    mark()
    lines, first_line = inspect.getsourcelines(warnings_of)
    for _ in range(2):
        (warning,) = warnings_of(function)
        assert warning.category is DeprecationWarning
        assert warning.filename == __file__
        assert "(None, VECTOR)" in lines[warning.lineno - first_line]
        assert str(warning.message) == (
            f"{function} is deprecated; use neutron_recipes.{replacement}. "
            "`neutron-migrate PATH` rewrites the calls."
        )


def test_a_team_can_opt_in_or_out(mark, monkeypatch):
    mark(export=experimental)
    monkeypatch.setenv("NEUTRON_LEGACY_DEPRECATION", "always")
    assert len(warnings_of()) == 1
    mark()
    monkeypatch.setenv("NEUTRON_LEGACY_DEPRECATION", "never")
    assert warnings_of() == []
    monkeypatch.setenv("NEUTRON_LEGACY_DEPRECATION", "yes")
    with pytest.raises(ValueError, match="auto, always or never"):
        neutron_legacy.to_quantized_edge_program(nn.ReLU(), VECTOR)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_tools_see_no_deprecation_mark(function):
    assert not hasattr(getattr(neutron_legacy, function), "__deprecated__")
