"""Small models that int8 ruins in ways that no repair knows, and the data that shows it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn

from neutron_recipes import explain
from support import models, oracle
from support.programs import PTQ, QAT, session

UNITS = torch.tensor([1000.0, 1, 0.01, 50, 0.1, 5, 0.02, 300])
OFFSETS = torch.tensor([101_000.0, 20, 0.5, 400, 0, 3, 0, -70])


@dataclass
class Case:
    """`step` is part of what the finding says. `spoil` changes the calibration data alone."""

    function: Callable
    members: Callable
    shape: tuple
    step: str
    draw: Callable = torch.randn
    spoil: Callable = lambda data: data
    parts: tuple = ()
    recipe_type: object = PTQ
    # Of the layers with weights.
    float_layers: int = 0
    options: dict = field(default_factory=dict)

    def build(self):
        model = models.build(lambda: models.Function(self.function, **self.members()))
        return model.eval().requires_grad_(False)

    def samples(self, count, seed):
        torch.manual_seed(seed)
        return [(self.draw(self.shape),) for _ in range(count)]

    def export(self, **options):
        data = self.spoil(self.samples(128, seed=1))
        options = {"calibration_data": data, "compiler": "host"} | self.options | options
        return session(self.build(), self.recipe_type, self.shape, **options)

    def figures(self, exported):
        return oracle.figures_of(exported, self.build(), self.samples(64, seed=2), self.parts)


def weighted_on_cpu(exported):
    return sum(bool(each.multiply_accumulates) for each in explain(exported).cpu_operators)


def layers(**sizes):
    """Linear layers by (inputs, outputs), and convolutions by those and a kernel's size."""

    def layer(size):
        return nn.Linear(*size) if len(size) == 2 else nn.Conv2d(*size, padding=size[2] // 2)

    return lambda: {name: layer(size) for name, size in sizes.items()}


def yolo(m, x):
    y = m.body(x).relu()
    return torch.cat([m.box(y).sigmoid() * 640, m.cls(y).sigmoid()], 1)


def with_anchors():
    sizes = torch.cat([torch.full((56, 2), 0.03), torch.full((8, 2), 0.5)])
    centres = torch.rand(64, 2)
    buffers = {"sizes": sizes, "centres": centres}
    return layers(body=(16, 32), head=(32, 256))() | {
        k: nn.Parameter(v) for k, v in buffers.items()
    }


def anchors(m, x):
    shifts = m.head(m.body(x).relu()).view(1, 64, 4)
    centres = shifts[..., :2] * 0.1 * m.sizes + m.centres
    return torch.cat([centres, (shifts[..., 2:] * 0.2).exp() * m.sizes], 2)


def in_unlike_units(shape):
    return torch.randn(shape) * UNITS + OFFSETS


def with_units_in_the_last_layer():
    made = layers(a=(16, 32), b=(32, 3))()
    for tensor in made["b"].parameters():
        tensor.data *= torch.tensor([1000, 1, 0.1]).view(-1, *[1] * (tensor.dim() - 1))
    return made


def with_uneven_channels():
    made = layers(a=(4, 8, 3), b=(8, 8, 3))()
    factors = torch.tensor([3000.0, 1, 1, 1, 1, 1, 1, 1])
    made["a"].weight.data *= factors.view(-1, 1, 1, 1)
    made["a"].bias.data *= factors
    made["b"].weight.data /= factors.view(1, -1, 1, 1)
    return made


def with_a_wild_value(data):
    data[20][0].view(-1)[3] = 1000
    return data


def quiet_first(count, level):
    return lambda data: [(level * data[index % len(data)][0],) for index in range(count)] + data


def mlp(m, x):
    return m.b(m.a(x).relu())


def small_operand(m, x):
    small = m.a(x)
    return m.c(torch.cat([small, m.b(x) * 300], 1)) / 300 + m.d(small)


def ids_in_a_float_column(shape):
    return torch.cat([torch.randint(1000, (1, 1)).float(), torch.randn(1, shape[1] - 1)], 1)


VECTOR, IMAGE = (1, 16), (1, 4, 8, 8)
CASES = {
    "yolo": Case(
        yolo,
        layers(body=(4, 8, 3), box=(8, 4, 1), cls=(8, 3, 1)),
        IMAGE,
        "cat at",
        parts=((slice(None), slice(4)), (slice(None), slice(4, None))),
    ),
    "anchors": Case(
        anchors, with_anchors, VECTOR, "cat at", parts=((slice(None), slice(56), slice(2)),)
    ),
    "unlike outputs": Case(
        lambda m, x: m.a(x) * torch.tensor([1000, 1, 0.1]),
        layers(a=(16, 3)),
        VECTOR,
        "mul at",
        parts=((slice(None), 1), (slice(None), 2)),
    ),
    "unlike outputs of a layer": Case(
        mlp,
        with_units_in_the_last_layer,
        VECTOR,
        "kept 'b'",
        parts=((slice(None), 1), (slice(None), 2)),
        float_layers=1,
    ),
    "offset": Case(lambda m, x: m.a(x) * 5 + 1013, layers(a=(16, 1)), VECTOR, "add at"),
    "unlike offsets": Case(
        lambda m, x: m.a(x) * 2 + torch.tensor([1013, 20, -300]),
        layers(a=(16, 3)),
        VECTOR,
        "add at",
    ),
    "standardised, then argmax": Case(
        lambda m, x: mlp(m, (x - OFFSETS) / UNITS).argmax(1),
        layers(a=(8, 32), b=(32, 4)),
        (1, 8),
        "div at",
        draw=in_unlike_units,
    ),
    "standardised, then near-even odds": Case(
        lambda m, x: (mlp(m, (x - OFFSETS) / UNITS) / 4).sigmoid(),
        layers(a=(8, 32), b=(32, 4)),
        (1, 8),
        "div at",
        draw=in_unlike_units,
    ),
    "log": Case(
        lambda m, x: m.a((x * x + 1e-6).log()),
        layers(a=(4, 4, 3)),
        IMAGE,
        "log at",
        spoil=quiet_first(4, 0),
    ),
    "wide softmax": Case(lambda m, x: m.a(x).softmax(1), layers(a=(16, 1000)), VECTOR, "softmax"),
    "long mean": Case(
        lambda m, x: m.b(m.a(x).mean((2, 3))),
        lambda: {"a": nn.Conv2d(4, 8, 1, bias=False), "b": nn.Linear(8, 8, bias=False)},
        (1, 4, 64, 64),
        "mean at",
    ),
    "input of a float layer": Case(
        lambda m, x: m.a(m.norm(x)),
        lambda: {"a": nn.Linear(16, 8), "norm": nn.LayerNorm(16)},
        VECTOR,
        "left input 'x' unrounded",
        draw=lambda shape: torch.randn(shape) * 10 ** (4 * torch.rand(()) - 2),
    ),
    "ids": Case(
        lambda m, x: m.a(m.table(x[:, 0].long())),
        lambda: {"a": nn.Linear(16, 8), "table": nn.Embedding(1000, 16)},
        (1, 4),
        "left input 'x' unrounded",
        draw=ids_in_a_float_column,
    ),
    "ids that round out of their table": Case(
        lambda m, x: m.a(m.table(x[:, 0].long())),
        lambda: {"a": nn.Linear(16, 8), "table": nn.Embedding(2, 16)},
        (1, 2),
        "left input 'x' unrounded",
        draw=lambda _: torch.stack([1.9 * torch.randint(2, (1,)), 10 * torch.rand(1) + 600], 1),
    ),
    "small operand": Case(
        small_operand,
        layers(a=(4, 8, 1), b=(4, 8, 1), c=(16, 8, 1), d=(8, 8, 1)),
        IMAGE,
        "a range of its own",
    ),
    "uneven channels": Case(mlp, with_uneven_channels, IMAGE, "set equalize=True"),
    "wild value": Case(
        mlp, layers(a=(16, 32), b=(32, 8)), VECTOR, "without 1 sample", spoil=with_a_wild_value
    ),
    "quiet, then loud": Case(
        lambda m, x: m.a(x) * m.b(x),
        layers(a=(16, 8), b=(16, 8)),
        VECTOR,
        "The guard",
        draw=lambda shape: 3 * torch.randn(shape),
        spoil=quiet_first(300, 0.01),
    ),
    "untrained QAT": Case(
        mlp,
        layers(a=(16, 32), b=(32, 8)),
        VECTOR,
        "as PTQ does",
        spoil=quiet_first(1, 0.01),
        recipe_type=QAT,
    ),
    "untrained QAT that rounds to infinity": Case(
        lambda m, x: m.a((x * x + 1e-4).log()),
        layers(a=(16, 8)),
        VECTOR,
        "as PTQ does",
        recipe_type=QAT,
    ),
}
