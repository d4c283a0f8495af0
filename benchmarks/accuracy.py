"""Trained classifiers in everyday styles: in float, by the old pipeline, and by us."""

import argparse
import contextlib
import io
import logging
import warnings
from collections.abc import Callable
from typing import Any

import support  # noqa: F401 (provides the SDK, so it comes first)

# isort: split
import torch
from tabulate import tabulate
from torch import nn
from torch.nn import functional as F

import digits
from neutron_recipes import NeutronError, Simulator, explain
from support.models import Function
from support.programs import PTQ, lower
from support.reference import old, old_specs

TOLERATED_POINTS = 1.5
WIDTH = 16


def conv(inputs: int = WIDTH, kernel: int = 3, **options: Any) -> nn.Module:
    return nn.Conv2d(inputs, WIDTH, kernel, padding=kernel // 2, **options)


def around(middle: Callable[..., torch.Tensor], side: int = 8, **layers: nn.Module) -> nn.Module:
    """A convolution, `middle(layers, x)`, and a linear classifier."""
    body = Function(middle, **layers)
    return nn.Sequential(conv(1), nn.ReLU(), body, nn.Flatten(), nn.Linear(WIDTH * side**2, 10))


def mlp(activation: type[nn.Module]) -> nn.Module:
    hidden = (nn.Linear(64, 64), activation(), nn.Linear(64, 32), activation())
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))


def sum_pooling() -> nn.Module:
    body = (conv(1), nn.ReLU(), nn.Conv2d(WIDTH, 64, 5, padding=2), nn.ReLU())
    return nn.Sequential(*body, Function(lambda _, x: x.sum((2, 3))), nn.Linear(64, 10))


def attend(m: Any, x: torch.Tensor) -> torch.Tensor:
    rows = m.embed(x.flatten(1, 2))
    scores = torch.bmm(m.query(rows), m.key(rows).transpose(1, 2)) / 4
    return m.classify(torch.bmm((scores + m.mask).softmax(-1), rows).flatten(1))


def masked_attention() -> nn.Module:
    layers = {name: nn.Linear(32, 16) for name in ("query", "key")}
    mask = nn.Buffer(torch.full((8, 8), -1e9).triu(1))
    return Function(
        attend, embed=nn.Linear(8, 32), classify=nn.Linear(256, 10), mask=mask, **layers
    )


def gate_in_place(m: Any, x: torch.Tensor) -> torch.Tensor:
    y = m.a(x)
    y[:, :8] = y[:, :8].tanh()
    return y


def norm() -> nn.Module:
    return nn.BatchNorm2d(WIDTH)


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "Plain CNN": lambda: around(lambda m, x: m.bn(m.a(x)).relu(), a=conv(), bn=norm()),
    "Squeeze-and-excitation": digits.DigitsNet,
    "Swish": lambda: around(lambda m, x: (y := m.a(x)) * y.sigmoid(), a=conv()),
    "Sigmoid MLP": lambda: mlp(nn.Sigmoid),
    "Tanh MLP": lambda: mlp(nn.Tanh),
    "Sum pooling": sum_pooling,
    "ResNet stem": lambda: around(lambda m, x: m.a(y := F.max_pool2d(x, 2)) + y, 4, a=conv()),
    "Pre-activation block": lambda: around(
        lambda m, x: m.b(m.bn(y := m.a(x)).relu()) + y, a=conv(), bn=norm(), b=conv()
    ),
    "Recurrent convolution": lambda: around(
        lambda m, x: m.second(m.a(m.first(m.a(x)).relu())),
        a=conv(bias=False),
        first=norm(),
        second=norm(),
    ),
    "Masked attention": masked_attention,
    "Gate on a slice": lambda: around(gate_in_place, a=conv()),
}


def score(lowered: Callable[[], Any], test: Any) -> float:
    simulator = Simulator(lowered())
    return digits.accuracy(lambda image: simulator(image)[0], test)


def measure(name: str) -> list[Any]:
    training, calibration, test = digits.load()
    model = ARCHITECTURES[name]()
    digits.train(model, model.parameters(), training, epochs=20, rate=2e-3)
    model.eval()
    samples = [(image[None],) for image, _ in calibration]
    options = {"get_calibration_inputs_fn": lambda _: samples}

    def by_the_old_pipeline() -> Any:
        return old.to_quantized_edge_program(model, old_specs(digits.INPUT_SHAPE), **options)

    try:
        with contextlib.redirect_stderr(io.StringIO()):
            before = f"{score(by_the_old_pipeline, test):.1f}"
    except NeutronError:
        before = "does not run"
    ours = lower(model, PTQ, digits.INPUT_SHAPE, **options)
    repairs = ", ".join(f"`{each.kind}`" for each in explain(ours).findings if each.repaired)
    return [name, digits.accuracy(model, test), before, score(lambda: ours, test), repairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ARCHITECTURES, action="append")
    names = parser.parse_args().only or ARCHITECTURES
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    rows = list(map(measure, names))
    headers = ["Architecture", "Float", "Old pipeline", "Ours", "Repairs"]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))
    if missed := [name for name, exact, _, ours, _ in rows if exact - ours > TOLERATED_POINTS]:
        raise SystemExit(f"More than {TOLERATED_POINTS} points are lost by {', '.join(missed)}.")


if __name__ == "__main__":
    main()
