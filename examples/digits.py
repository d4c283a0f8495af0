"""What the examples share: scikit-learn's 8x8 digits, a small CNN, and ways to score it."""

from collections.abc import Callable, Iterable

import torch
from executorch.runtime import Runtime
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split

INPUT_SHAPE = (1, 1, 8, 8)


class SqueezeExcitation(nn.Module):
    """Weighs each channel by what the whole image holds."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features * self.gate(features)


class DigitsNet(nn.Module):
    def __init__(self, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            activation(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            SqueezeExcitation(32),
            nn.MaxPool2d(2),
        )
        self.classifier = nn.Linear(32 * 4 * 4, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images).view(images.size(0), -1))


def load() -> tuple[Dataset, Dataset, Dataset]:
    """The training set, 128 of its samples for calibration, and the test set."""
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1)
    training, test = random_split(TensorDataset(images, torch.tensor(digits.target)), [0.7, 0.3])
    return training, Subset(training, range(128)), test


def train(
    model: nn.Module, parameters: Iterable[nn.Parameter], data: Dataset, epochs: int, rate: float
) -> None:
    optimizer = torch.optim.Adam(parameters, lr=rate)
    for _ in range(epochs):
        for images, labels in DataLoader(data, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()


def trained_model(data: Dataset, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    model = DigitsNet(activation)
    train(model, model.parameters(), data, epochs=12, rate=2e-3)
    return model.eval()


def accuracy(predict: Callable[[torch.Tensor], torch.Tensor], data: Dataset) -> float:
    """In percent, one image at a time, as on the device."""
    hits = [predict(image).argmax() == label for image, label in DataLoader(data)]
    return 100 * int(sum(hits)) / len(hits)


def runtime_accuracy(pte: bytes, data: Dataset) -> float:
    program = Runtime.get().load_program(pte)
    method = program.load_method("forward")
    return accuracy(lambda image: method.execute([image])[0], data)


def compare(float_accuracy: float, int8_accuracy: float) -> None:
    print(f"Accuracy: float {float_accuracy:.2f}%, int8 {int8_accuracy:.2f}%")
    if float_accuracy - int8_accuracy > 1:
        raise SystemExit("The int8 program has lost more than one point.")
