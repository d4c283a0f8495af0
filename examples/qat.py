"""Quantization-aware training with batches of 32, for a model that is deployed at batch 1."""

from torch.fx import GraphModule

import digits
from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, Simulator, explain, export_model


def main() -> None:
    training, _, test = digits.load()
    model = digits.trained_model(training)
    float_accuracy = digits.accuracy(model, test)  # Now, because QAT goes on training `model`.

    def fine_tune(prepared: GraphModule) -> None:
        digits.train(prepared, prepared.parameters(), training, epochs=3, rate=2e-4)

    config = NeutronRecipeConfig(digits.INPUT_SHAPE, train_fn=fine_tune)
    session = export_model(model, NXPRecipeType.INT8_QAT_NEUTRON, config)

    print(explain(session).summary())
    simulator = Simulator(session)
    digits.compare(float_accuracy, digits.accuracy(lambda image: simulator(image)[0], test))


if __name__ == "__main__":
    main()
