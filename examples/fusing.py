"""Neutron takes what it can of a model, and XNNPACK takes the GELU that it cannot."""

from executorch.backends.xnnpack.recipes import XNNPackRecipeType
from executorch.export import ExportRecipe, export
from torch import nn

import digits
from neutron_recipes import (
    NeutronRecipeConfig,
    NXPRecipeType,
    Simulator,
    explain,
    get_example_input,
)


def main() -> None:
    training, calibration, test = digits.load()
    model = digits.trained_model(training, activation=nn.GELU)

    config = NeutronRecipeConfig(digits.INPUT_SHAPE, calibration_data=calibration)
    neutron = ExportRecipe.get_recipe(NXPRecipeType.INT8_PTQ_NEUTRON, neutron_recipe_config=config)
    recipe = ExportRecipe.combine([neutron, ExportRecipe.get_recipe(XNNPackRecipeType.FP32)])
    session = export(model, [get_example_input(digits.INPUT_SHAPE)], recipe)

    explanation = explain(session)
    print(explanation.summary(), *explanation.cpu_operators, sep="\n  ")
    simulator = Simulator(session)
    int8_accuracy = digits.accuracy(lambda image: simulator(image)[0], test)
    digits.compare(digits.accuracy(model, test), int8_accuracy)


if __name__ == "__main__":
    main()
