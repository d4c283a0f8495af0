"""`--require-npu` and `--min-sqnr`."""

from neutron_recipes import Check, Explanation, Verification
from neutron_recipes.inspection.explanation import counted


def require_npu(explanation: Explanation) -> Check:
    if explanation.is_all_on_npu:
        detail = "every operator is on the NPU."
    elif explanation.cpu_operators:
        detail = f"{counted(len(explanation.cpu_operators), 'operator')} stayed on the CPU."
    else:
        detail = "the program has no operator for the NPU."
    return Check("--require-npu", explanation.is_all_on_npu, _of(explanation.method, detail))


def min_sqnr(verification: Verification, minimum: float) -> Check:
    detail = f"the worst output has {verification.sqnr_db:.2f} dB, and {minimum:g} dB is required."
    return Check("--min-sqnr", verification.sqnr_db >= minimum, _of(verification.method, detail))


def _of(method: str, detail: str) -> str:
    return detail if method == "forward" else f"in {method}, {detail}"
