"""The blocks of a generated model's body. Each takes and gives tensors of one shape."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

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
IMAGE_BLOCKS = {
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


def recurrent(layer, hidden=8, **options):
    """Three steps only, because each one is unrolled."""

    def block(m, x, y, k):
        steps = m(x.reshape(16, 4, 8)[:, 1:])[0]
        return torch.cat([y.reshape(16, 4, 8)[:, :1], steps], 1).reshape(SHAPE)

    return lambda: layer(8, hidden, batch_first=True, **options), block


def lstm_cell(m, x, y, k):
    state = y.reshape(C, 64)
    return m(x.reshape(C, 64), (state.tanh(), state))[0].reshape(SHAPE)


def resized(side, **options):
    """A corner of the tensor, enlarged and cut to size."""
    return plain(lambda x: F.interpolate(x[..., :side, :side], **options)[..., -SIDE:, -SIDE:])


def self_attention(m, x, y, k):
    tokens = x.reshape(1, 32, 16)
    return m(tokens, tokens, tokens, need_weights=False)[0].reshape(SHAPE)


def weighted_bias():
    return nn.ParameterList([nn.Linear(64, 64, bias=False), nn.Parameter(torch.randn(64) / 4)])


def standardized(x):
    return (x - x.mean((2, 3), keepdim=True)) / (x.std((2, 3), keepdim=True) + 1e-3)


BLOCKS = IMAGE_BLOCKS | {
    "gru": recurrent(nn.GRU),
    "lstm": recurrent(nn.LSTM),
    "two_way_rnn": recurrent(nn.RNN, 4, bidirectional=True),
    "lstm_cell": (lambda: nn.LSTMCell(64, 64), lstm_cell),
    "self_attention": (lambda: nn.MultiheadAttention(16, 2, batch_first=True), self_attention),
    "layer_norm": (lambda: nn.LayerNorm((SIDE, SIDE)), call),
    "group_norm": (lambda: nn.GroupNorm(2, C), call),
    "instance_norm": (lambda: nn.InstanceNorm2d(C, affine=True), call),
    "rms_norm": (lambda: nn.RMSNorm(SIDE), call),
    "unit_length": plain(F.normalize),
    "by_deviation": plain(standardized),
    "nearest_fraction": resized(6, scale_factor=1.6),
    "nearest_almost_double": resized(7, scale_factor=2.1),
    "bilinear_almost_double": resized(7, scale_factor=2.1, mode="bilinear"),
    "bilinear_to_size": resized(5, size=SIDE, mode="bilinear"),
    "bilinear_corners": resized(4, scale_factor=2, mode="bilinear", align_corners=True),
    "circular": (conv(padding_mode="circular"), call),
    "long_softmax": plain(lambda x: x.flatten(1).softmax(1).reshape(SHAPE)),
    "log_softmax": plain(lambda x: x.log_softmax(1)),
    "long_mean": with_other(lambda x, y: y + 20 * x.mean((1, 2, 3), keepdim=True)),
    "energy_gate": with_other(lambda x, y: y / (x * x + 1).sum((1, 2, 3), keepdim=True).sqrt()),
    "running_sum": plain(lambda x: x.flatten(2).cumsum(2).reshape(SHAPE)),
    "add_alpha": (
        weighted_bias,
        lambda m, x, y, k: torch.add(m[0](x.reshape(C, 64)), m[1], alpha=3).reshape(SHAPE),
    ),
    "twin_relu": (
        lambda: nn.Conv2d(C, C // 2, 1),
        lambda m, x, y, k: torch.cat([(z := m(x)).relu(), z.relu()], 1),
    ),
}
