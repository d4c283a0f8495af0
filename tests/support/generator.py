"""Small random models, from what people use. A `Blueprint` prints as the call that makes it."""

import functools
from random import Random
from typing import NamedTuple

import hypothesis
import torch
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from neutron_recipes import ModelInputSpec
from support.judging import set_statistics

C, SIDE = 8, 8
SHAPE = (1, C, SIDE, SIDE)


def conv(kernel=3, **options):
    return lambda: nn.Conv2d(C, C, kernel, **{"padding": kernel // 2, **options})


def norm(**options):
    return lambda: nn.BatchNorm2d(C, **options)


def chain(*layers):
    return lambda: nn.Sequential(*(layer() for layer in layers))


def pair(first, second):
    return lambda: nn.ModuleList([first(), second()])


def per_channel():
    return nn.ParameterList([nn.Parameter(torch.rand(C, 1, 1) + 0.5)])


def causal():
    holder = nn.Module()
    holder.register_buffer("mask", torch.ones(SIDE, SIDE).triu(1))
    return holder


def remembering():
    layer = nn.Conv2d(C, C, 1)
    layer.register_buffer("memory", torch.randn(SHAPE))
    return layer


def remember(m, x, y, k):
    m.memory.copy_(0.5 * m.memory + m(x))
    return m.memory + y


def written(write):
    """A block that changes a fresh tensor in place, and then uses the whole of it."""

    def block(m, x, y, k):
        fresh = m(x)
        write(fresh, y, k)
        return fresh

    return conv(1), block


def assign(index, value):
    def write(fresh, y, k):
        fresh[index] = value(fresh[index], y[index], k)

    return written(write)


def accumulate(m, x, y, k):
    total = torch.zeros(SHAPE)
    total += m(x)
    total += y
    return total


def attend(m, x, y, k):
    queries, keys = x.reshape(C, SIDE, SIDE), y.reshape(C, SIDE, SIDE).transpose(1, 2)
    scores = torch.bmm(queries, keys) / SIDE + m.mask * -1e4
    return torch.bmm(scores.softmax(-1), queries).unsqueeze(0)


def call(m, x, y, k):
    return m(x)


def call_and_reshape(m, x, y, k):
    return m(x).reshape(SHAPE)


def plain(function):
    return nn.Identity, lambda m, x, y, k: function(x)


def with_other(function):
    return nn.Identity, lambda m, x, y, k: function(x, y)


def with_number(function):
    return nn.Identity, lambda m, x, y, k: function(x, k)


def doubled(pooled, mode="nearest"):
    return F.interpolate(pooled, scale_factor=2, mode=mode)


ALL, HALF = slice(None), slice(C // 2)

# name: (layer, function of that layer, two earlier tensors and a number). All keep the shape.
BLOCKS = {
    "conv": (conv(), call),
    "pointwise": (conv(1, bias=False), call),
    "depthwise": (conv(groups=C), call),
    "grouped": (conv(groups=2), call),
    "dilated": (conv(dilation=2, padding=2), call),
    "same": (conv(padding="same"), call),
    "conv_bn": (chain(conv(), norm(eps=1e-3)), call),
    "conv_bn_relu": (chain(conv(bias=False), norm(), lambda: nn.ReLU(inplace=True)), call),
    "conv_bn_relu6": (chain(conv(groups=C), norm(affine=False), nn.ReLU6), call),
    "conv_sigmoid": (chain(conv(1), nn.Sigmoid), call),
    "conv_tanh": (chain(conv(), nn.Tanh), call),
    "lone_bn": (norm(), call),
    "bn_beside": (pair(conv(), norm()), lambda m, x, y, k: m[1](z := m[0](x)) + z),
    "down_up": (chain(conv(stride=2), lambda: nn.ConvTranspose2d(C, C, 2, 2)), call),
    "bn_bn": (chain(conv(), norm(), norm()), call),
    "weight_norm_bn": (chain(lambda: weight_norm(conv()()), norm()), call),
    "grouped_up_bn": (
        chain(conv(stride=2), lambda: nn.ConvTranspose2d(C, C, 2, 2, groups=2), norm()),
        call,
    ),
    "correlate": with_other(lambda x, y: F.conv2d(x, y[0, :, None, :3, :3], padding=1, groups=C)),
    "relu6_view": (chain(conv(), lambda: nn.ReLU6(inplace=True), nn.Flatten), call_and_reshape),
    "conv1d": (
        chain(lambda: nn.Conv1d(C, C, 3, padding=1), lambda: nn.BatchNorm1d(C), nn.ReLU),
        lambda m, x, y, k: m(x.flatten(2)).reshape(SHAPE),
    ),
    "linear": (lambda: nn.Linear(SIDE, SIDE), call),
    "linear_2d": (
        chain(lambda: nn.Linear(64, 64), nn.Tanh),
        lambda m, x, y, k: m(x.reshape(C, 64)).reshape(SHAPE),
    ),
    "mm": (
        lambda: nn.Linear(64, 64, bias=False),
        lambda m, x, y, k: torch.mm(x.reshape(C, 64), m.weight).reshape(SHAPE),
    ),
    "prelu": (lambda: nn.PReLU(C), call),
    "dropout": (lambda: nn.Dropout(0.2), call),
    "relu": plain(F.relu),
    "leaky_relu": plain(F.leaky_relu),
    "hardswish": plain(F.hardswish),
    "hardsigmoid": plain(F.hardsigmoid),
    "hardtanh": plain(F.hardtanh),
    "clamp": plain(lambda x: x.clamp(-0.5, 2)),
    "sigmoid": plain(torch.sigmoid),
    "tanh": plain(torch.tanh),
    "silu": plain(F.silu),
    "gelu": plain(F.gelu),
    "swish": plain(lambda x: x * x.sigmoid()),
    "abs": plain(torch.abs),
    "neg": plain(torch.neg),
    "exp": plain(lambda x: x.clamp(-4, 2).exp()),
    "log": plain(lambda x: (x.abs() + 1).log()),
    "rsqrt": plain(lambda x: (x * x + 1).rsqrt()),
    "softmax": plain(lambda x: x.softmax(1)),
    "max_pool": plain(lambda x: F.max_pool2d(x, 3, 1, 1)),
    "max_pool_up": plain(lambda x: doubled(F.max_pool2d(x, 2))),
    "avg_pool": plain(lambda x: F.avg_pool2d(x, 3, 1, 1)),
    "avg_pool_up": plain(lambda x: doubled(F.avg_pool2d(x, 2), "bilinear")),
    "adaptive_up": plain(lambda x: doubled(F.adaptive_avg_pool2d(x, SIDE // 2))),
    "global_max": plain(lambda x: x - F.adaptive_max_pool2d(x, 1)),
    "max_pool_3d": plain(lambda x: F.max_pool3d(x[None], 3, 1, 1)[0]),
    "shift": plain(lambda x: F.pad(x, (1, -1, -2, 2))),
    "clone": plain(torch.clone),
    "pixel_shuffle": plain(lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2).relu(), 2)),
    "pad_crop": plain(lambda x: F.pad(x, (1, 0, 0, 1))[:, :, 1:, :-1]),
    "reflect_crop": plain(lambda x: F.pad(x, (1, 1, 1, 1), "reflect")[:, :, 2:, :-2]),
    "transpose": plain(lambda x: x.transpose(2, 3)),
    "permute": plain(lambda x: x.permute(0, 2, 3, 1).contiguous()),
    "shuffle": plain(lambda x: x.reshape(1, 2, C // 2, -1).transpose(1, 2).reshape(SHAPE)),
    "swap_halves": plain(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1)),
    "centre": plain(lambda x: x - x.mean((2, 3), keepdim=True)),
    "plus_sum": plain(lambda x: x + x.sum(1, keepdim=True)),
    "spread": plain(lambda x: x + x.amax(1, keepdim=True) - x.amin(3, keepdim=True)),
    "add": with_other(torch.add),
    "sub": with_other(lambda x, y: x - y.relu()),
    "mul": with_other(torch.mul),
    "maximum": with_other(torch.maximum),
    "minimum": with_other(torch.minimum),
    "join_halves": with_other(lambda x, y: torch.cat([x.split(C // 2, 1)[1], y[:, HALF]], 1)),
    "cat_conv": (lambda: nn.Conv2d(2 * C, C, 1), lambda m, x, y, k: m(torch.cat([x, y], 1))),
    "times": with_number(lambda x, k: x * k),
    "over": with_number(lambda x, k: x / k),
    "plus": with_number(lambda x, k: x + k),
    "from": with_number(lambda x, k: k - x),
    "standardize": (per_channel, lambda m, x, y, k: (x - m[0]) / m[0]),
    "excite": (conv(1), lambda m, x, y, k: x * m(x.mean((2, 3), keepdim=True)).sigmoid()),
    "spatial_gate": (lambda: nn.Conv2d(C, 1, 3, padding=1), lambda m, x, y, k: y * m(x).sigmoid()),
    "siamese": (conv(), lambda m, x, y, k: m(x) + m(y).relu()),
    "attend": (causal, attend),
    "fused_attention": with_other(lambda x, y: F.scaled_dot_product_attention(x, y, y)),
    "masked": (causal, lambda m, x, y, k: x.masked_fill(m.mask > 0, -torch.inf).softmax(-1)),
    "add_in_place": written(lambda fresh, y, k: fresh.add_(y).relu_()),
    "mul_in_place": written(lambda fresh, y, k: fresh.mul_(y).tanh_()),
    "sigmoid_in_place": written(lambda fresh, y, k: fresh.sigmoid_()),
    "clamp_a_view": written(lambda fresh, y, k: fresh.transpose(1, 3).clamp_(min=0)),
    "add_to_a_slice": written(lambda fresh, y, k: fresh[:, HALF].add_(1)),
    "zero_a_slice": assign((ALL, HALF), lambda part, other, k: 0),
    "gate_a_slice": assign((..., slice(2)), lambda part, other, k: part.sigmoid()),
    "copy_a_channel": assign((ALL, 1), lambda part, other, k: other),
    "copy_every_second": assign((ALL, slice(None, None, 2)), lambda part, other, k: other),
    "write_a_cast": (conv(1), lambda m, x, y, k: m(x).float().add_(1)),
    "accumulate": (conv(1), accumulate),
    "remember": (remembering, remember),
}

HEADS = {
    "none": (nn.Identity, lambda m, x: x),
    "classifier": (lambda: nn.Linear(C * SIDE * SIDE, 16), lambda m, x: m(x.flatten(1))),
    "pooled": (lambda: nn.Linear(C, 16), lambda m, x: m(F.adaptive_avg_pool2d(x, 2)[:, :, 0, 0])),
    "summed": (nn.Identity, lambda m, x: x.relu().sum((2, 3))),
    "probabilities": (
        lambda: nn.Linear(C * SIDE * SIDE, 16),
        lambda m, x: m(x.flatten(1)).sigmoid(),
    ),
}


class Step(NamedTuple):
    """The inputs count back from the latest tensor. `shared` reuses an earlier step's layer."""

    block: str
    first: int = 0
    second: int = 0
    number: float = 2.0
    shared: bool = False


class Blueprint(NamedTuple):
    steps: tuple[Step, ...]
    head: str = "none"
    input_scale: float = 1.0
    channels_last: bool = False
    qat: bool = False
    delegates: bool = True

    @property
    def spec(self):
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return ModelInputSpec(SHAPE, dim_order=order)

    def samples(self, count=16):
        """With an offset for each sample and channel, so that pooling leaves a signal."""
        generator = torch.Generator().manual_seed(1)
        noise = torch.randn(count, *SHAPE, generator=generator)
        offsets = torch.randn(count, 1, C, 1, 1, generator=generator)
        data = self.input_scale * (noise + offsets / 2)
        return [(each.contiguous(memory_format=self.spec.dim_order),) for each in data]

    def build(self):
        torch.manual_seed(0)
        model = Generated(self).to(memory_format=self.spec.dim_order)
        return set_statistics(model, self.samples())


class Generated(nn.Module):
    def __init__(self, blueprint):
        super().__init__()
        layers = {}
        self.layers = nn.ModuleList()
        for step in blueprint.steps:
            if not (step.shared and step.block in layers):
                layers[step.block] = BLOCKS[step.block][0]()
            self.layers.append(layers[step.block])
        self.head = HEADS[blueprint.head][0]()
        self.finish = HEADS[blueprint.head][1]
        self.steps = [(BLOCKS[step.block][1], *step[1:4]) for step in blueprint.steps]

    def forward(self, x):
        tensors, unused = [x], {0}
        for layer, (function, *back, number) in zip(self.layers, self.steps, strict=True):
            first, second = (max(len(tensors) - 1 - each, 0) for each in back)
            unused = (unused - {first}) | {len(tensors)}
            tensors.append(function(layer, tensors[first], tensors[second], number))
        # A branch that was left behind joins at the end.
        result = tensors[-1]
        for index in sorted(unused)[:-1]:
            result = result + tensors[index]
        return self.finish(self.head, result)


@st.composite
def _blueprints(draw, blocks, heads):
    # Uniform choices: Hypothesis's own favour the first blocks, and repeat earlier models.
    # From booleans, because it draws numbers from the source code too, which would move the seed.
    random = Random(str(draw(st.lists(st.booleans(), min_size=64, max_size=64))))
    steps = []
    for _ in range(random.randint(2, 5)):
        repeats = bool(steps) and random.random() < 0.15
        steps.append(
            Step(
                random.choice([each.block for each in steps] if repeats else blocks),
                first=random.choice([0, 0, 0, 1]),
                second=random.choice([0, 1, 1, 2]),
                number=random.choice([1e-4, 0.01, 0.25, -1.0, 3.0, 100.0, 1e4]),
                shared=repeats,
            )
        )
    return Blueprint(
        tuple(steps),
        head=random.choice(heads),
        input_scale=random.choice([1e-4, 0.1, 1.0, 1.0, 1.0, 1.0, 10.0]),
        channels_last=random.random() < 0.3,
        qat=random.random() < 0.2,
        delegates=random.random() < 0.65,
    )


@functools.cache
def blueprints(count, seed=0, blocks=tuple(BLOCKS), heads=tuple(HEADS)):
    found = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(max_examples=2 * count, database=None, deadline=None)
    @hypothesis.given(_blueprints(blocks, heads))
    def collect(blueprint):
        found[blueprint] = None

    collect()
    assert len(found) >= count
    return list(found)[:count]
