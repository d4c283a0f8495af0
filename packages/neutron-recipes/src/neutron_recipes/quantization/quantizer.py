"""Makes the quantizer for one method."""

from typing import NoReturn

from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import Quantizer

from neutron_recipes.errors import CombinationError, ConfigError, ConfigTypeError
from neutron_recipes.options.config import NeutronRecipeConfig


def get_default_quantizer(target_spec: NeutronTargetSpec, use_qat: bool) -> Quantizer:
    """Return the quantizer that recipes use unless `get_quantizer_fn` is given."""
    return NeutronQuantizer(target_spec, is_qat=use_qat)


def new_quantizer(config: NeutronRecipeConfig, is_qat: bool) -> Quantizer:
    """`NeutronQuantizer` skips the operators that it has seen, so each graph needs its own."""
    if config.get_quantizer_fn is None:
        return get_default_quantizer(NeutronTargetSpec(config.target), is_qat)
    quantizer = config.get_quantizer_fn()
    if not hasattr(quantizer, "annotate"):
        raise ConfigTypeError(
            f"get_quantizer_fn must return a Quantizer; got {type(quantizer).__name__}."
        )
    if any(getattr(quantizer, "op_to_applied_quantizer", {}).values()):
        raise ConfigError(
            "get_quantizer_fn returned a NeutronQuantizer that has been used, and that would "
            "leave this model float. Create a new one in each call."
        )
    return quantizer


class QuantizerSlot(Quantizer):
    """Holds Neutron's place among a recipe's quantizers until a method's own takes it."""

    def annotate(self, model: GraphModule) -> NoReturn:
        raise CombinationError(
            "A Neutron recipe sets up its quantization in the SOURCE_TRANSFORM stage of an "
            "ExportSession. Put that stage first in pipeline_stages, or leave them unset."
        )

    def validate(self, model: GraphModule) -> None:
        """Nothing to validate: `annotate` never returns."""
