"""The four recipes."""

from enum import Enum
from typing import NamedTuple

from executorch.export import RecipeType

# Not "nxp", so that ExecuTorch's own provider can be registered beside ours.
BACKEND_NAME = "neutron"


class NXPRecipeType(RecipeType, Enum):  # Enum again, for type checkers: ExecuTorch is untyped.
    """Static int8 by post-training quantization or QAT, for the NPU or for the CPU alone."""

    INT8_PTQ_NEUTRON = "nxp_int8_ptq_neutron"
    INT8_PTQ_NO_DELEGATE = "nxp_int8_ptq_no_delegate"
    INT8_QAT_NEUTRON = "nxp_int8_qat_neutron"
    INT8_QAT_NO_DELEGATE = "nxp_int8_qat_no_delegate"

    @classmethod
    def get_backend_name(cls) -> str:
        return BACKEND_NAME

    @classmethod
    def from_flags(cls, *, use_qat: bool = False, delegate_to_npu: bool = True) -> "NXPRecipeType":
        """Pick the recipe that the old functions' two flags describe."""
        wanted = _Traits(bool(use_qat), bool(delegate_to_npu))
        return next(member for member, traits in _TRAITS.items() if traits == wanted)

    @property
    def is_qat(self) -> bool:
        return _TRAITS[self].is_qat

    @property
    def delegates(self) -> bool:
        return _TRAITS[self].delegates


class _Traits(NamedTuple):
    is_qat: bool
    delegates: bool


_TRAITS = {
    NXPRecipeType.INT8_PTQ_NEUTRON: _Traits(is_qat=False, delegates=True),
    NXPRecipeType.INT8_PTQ_NO_DELEGATE: _Traits(is_qat=False, delegates=False),
    NXPRecipeType.INT8_QAT_NEUTRON: _Traits(is_qat=True, delegates=True),
    NXPRecipeType.INT8_QAT_NO_DELEGATE: _Traits(is_qat=True, delegates=False),
}
