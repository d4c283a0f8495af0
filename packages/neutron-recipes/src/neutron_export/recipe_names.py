"""`NXPRecipeType` as the shell spells it, for the checks that run before torch is imported."""

from typing import NamedTuple


class Traits(NamedTuple):
    is_qat: bool
    delegates: bool


DEFAULT_PTQ = "int8-ptq-neutron"
DEFAULT_QAT = "int8-qat-neutron"
RECIPES = {
    DEFAULT_PTQ: Traits(is_qat=False, delegates=True),
    "int8-ptq-no-delegate": Traits(is_qat=False, delegates=False),
    DEFAULT_QAT: Traits(is_qat=True, delegates=True),
    "int8-qat-no-delegate": Traits(is_qat=True, delegates=False),
}
