"""What the CPU runs of a program is what PyTorch computes, on ExecuTorch's real runtime."""

import pytest
import torch
from torchao.quantization.pt2e.quantizer import Quantizer

from neutron_recipes.programs.saved import SavedProgram
from neutron_recipes.programs.saved_runner import SavedRunner
from support.kernel_cases import CASES, NOISE, SHAPE, VALUES
from support.models import Function
from support.programs import PTQ_CPU, pte, run


class LeavesAllFloat(Quantizer):
    def annotate(self, model):
        return model

    def validate(self, model):
        pass


def differs(actual, function, values):
    """By more than ten times what float32 costs PyTorch itself, and by more than 80 dB."""
    expected, exact = function(values.clone()), function(values.double())
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return True
    expected, exact = expected.double(), exact.double()
    tolerance = (10 * (expected - exact).abs() + 1e-4 * exact.abs()).nan_to_num(0, 0, 0).max()
    return not torch.allclose(actual.double(), expected, 0, float(tolerance), equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("subject", CASES)
def test_the_runtime_and_our_runner_agree_with_torch(subject):
    cases = CASES[subject]
    functions = tuple(cases.values())
    program = pte(
        Function(lambda m, x: tuple(each(x) for each in functions)),
        PTQ_CPU,
        SHAPE,
        calibration_data=[(NOISE,), (VALUES["readings"],)],
        get_quantizer_fn=LeavesAllFloat,
    )
    # `Simulator` itself would take the runtime for a program with no NPU partition.
    simulator = SavedRunner(SavedProgram(program).method(None))
    wrong = [
        f"{name}, on {kind}, in {runner}"
        for kind, values in VALUES.items()
        for runner, outputs in (("runtime", run(program, [values])), ("ours", simulator(values)))
        for (name, function), actual in zip(cases.items(), outputs, strict=True)
        if differs(actual, function, values)
    ]
    assert not wrong
