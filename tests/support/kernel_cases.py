"""Calls with awkward arguments, by subject, and awkward values for them: `x` has `SHAPE`."""

import torch
from torch.nn import functional as F

SHAPE = (2, 4, 6, 7)
_generator = torch.Generator().manual_seed(0)
NOISE, W, GRID = (
    torch.randn(shape, generator=_generator) for shape in (SHAPE, (4, 4, 3, 3), (2, 3, 5, 2))
)
GAIN, ROW, ORDER = W[0, :, 0, 0].clone(), NOISE[0, 0, 0].clone(), torch.tensor([3, 0, 0, 2])
PICKS = torch.randint(6, SHAPE, generator=_generator)

VALUES = {
    "noise": NOISE,
    "readings": 1013 + 0.3 * NOISE,
    "large": 200 * NOISE,
    "tiny": 1e-6 * NOISE,
    "ties": (4 * NOISE).round() / 2,
    "negative": -5 - NOISE.abs(),
    "zeros": torch.zeros(SHAPE),
}


def resize(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


CASES = {
    "resizing": {
        **{
            f"{mode} by {factor}": resize(mode, scale_factor=factor)
            for mode in ("nearest", "bilinear")
            for factor in (2, 3, 0.5, 0.7, 1.05, 1.5, 2.1, (1.05, 2.6), (2.1, 1.6))
        },
        **{
            f"{mode} to {size}": resize(mode, size=size)
            for mode in ("nearest", "bilinear")
            for size in (1, (4, 5), (13, 9), (74, 46))
        },
        "wide nearest by 2.01": lambda x: F.interpolate(x.repeat(1, 1, 6, 6), scale_factor=2.01),
        "corners by 1.6": resize("bilinear", scale_factor=1.6, align_corners=True),
        "corners to 1": resize("bilinear", size=1, align_corners=True),
        "recomputed": resize("bilinear", scale_factor=1.6, recompute_scale_factor=True),
    },
    "other resizing": {
        "antialias": resize("bilinear", size=(4, 3), antialias=True),
        "antialias by 0.6": resize("bilinear", scale_factor=0.6, antialias=True),
        "antialias up": resize("bilinear", size=(9, 11), antialias=True),
        "antialias corners": resize("bilinear", size=(4, 3), antialias=True, align_corners=True),
        "nearest-exact": resize("nearest-exact", scale_factor=1.6),
        "area": resize("area", size=(4, 3)),
        "nearest 1d": lambda x: F.interpolate(x[0], scale_factor=2.1),
        "linear 1d": lambda x: F.interpolate(x[0], scale_factor=1.6, mode="linear"),
        "nearest 3d": lambda x: F.interpolate(x[None], scale_factor=1.6),
        "shuffle": lambda x: F.pixel_shuffle(x, 2),
        **{
            f"sample {mode} {padding} {corners}": lambda x, a=(mode, padding, corners): (
                F.grid_sample(x, GRID.to(x), *a)
            )
            for mode in ("bilinear", "nearest", "bicubic")
            for padding, corners in (("zeros", False), ("border", True), ("reflection", False))
        },
    },
    "statistics": {
        "layer_norm": lambda x: F.layer_norm(x, (7,), ROW.to(x), ROW.to(x)),
        "wide layer_norm": lambda x: F.layer_norm(x, SHAPE[1:]),
        "group_norm": lambda x: F.group_norm(x, 2, GAIN.to(x), GAIN.to(x)),
        "instance_norm": F.instance_norm,
        "batch statistics": lambda x: F.batch_norm(x, None, None, training=True),
        "rms_norm": lambda x: F.rms_norm(x, (7,), eps=1e-6),
        "normalize": F.normalize,
        "var": lambda x: x.var((2, 3)),
        "var of all": lambda x: x.var(correction=0),
        "std": lambda x: x.std(-1, keepdim=True),
        "var_mean": lambda x: torch.var_mean(x, 1)[0],
        "norm": lambda x: torch.linalg.vector_norm(x, 3, (1, 3)),
        "cosine": lambda x: F.cosine_similarity(x[0], x[1]),
        "cdist": lambda x: torch.cdist(x[0], x[1]),
        "pdist": lambda x: F.pdist(x[0, 0]),
    },
    "reductions": {
        "sum": lambda x: x.sum((0, -1)),
        "long sum": lambda x: x.repeat(2, 2, 2, 2).sum(),
        "mean": lambda x: x.mean((1, 3), keepdim=True),
        "long mean": lambda x: x.repeat(1, 4, 2, 2).mean((1, 2, 3)),
        "prod": lambda x: x.prod(1),
        "cumsum": lambda x: x.cumsum(-2),
        "count": lambda x: (x > 0).sum(1),
        "running count": lambda x: (x > 0).cumsum(1),
        "amax": lambda x: x.amax((0, 2)),
        "min": lambda x: x.min(),
        "max values": lambda x: x.max(2)[0],
        "max indices": lambda x: x.max(2)[1],
        "argmax": lambda x: x.argmax(),
        "argmin": lambda x: x.argmin(1, keepdim=True),
        "topk": lambda x: x.topk(3, 2)[0],
        "lowest": lambda x: x.topk(2, largest=False)[0],
        "any": lambda x: (x > 1).any(1),
        "all": lambda x: (x < 1).all(-1),
        "softmax": lambda x: x.softmax(1),
        "log_softmax": lambda x: x.log_softmax(1),
        "last log_softmax": lambda x: x.log_softmax(-1),
        "logsumexp": lambda x: x.logsumexp(2),
    },
    "windows": {
        "avg ceil": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        "avg inside": lambda x: F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False),
        "avg overhang": lambda x: F.avg_pool2d(x, 4, 4, ceil_mode=True),
        "avg divisor": lambda x: F.avg_pool2d(x, (2, 3), 1, (1, 0), divisor_override=5),
        "avg 1d": lambda x: F.avg_pool1d(x[0], 2, 2, 1, ceil_mode=True),
        "max ceil": lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        "max dilated": lambda x: F.max_pool2d(x, (3, 2), 1, 1, dilation=2),
        "max indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[1],
        "adaptive avg": lambda x: F.adaptive_avg_pool2d(x, (4, 3)),
        "adaptive up": lambda x: F.adaptive_avg_pool2d(x, (7, 9)),
        "lp_pool": lambda x: F.lp_pool2d(x, 2, 2),
        "conv": lambda x: F.conv2d(x, W.to(x), GAIN.to(x), (2, 1), (3, 0), (1, 2)),
        "grouped conv": lambda x: F.conv2d(x, W[:, :2].to(x), None, 3, 2, groups=2),
        "even same": lambda x: F.conv2d(x, W[..., :2].to(x), padding="same"),
        "transposed": lambda x: F.conv_transpose2d(x, W.to(x), None, 3, 2, (2, 1), 1, 2),
        "grouped transposed": lambda x: F.conv_transpose2d(
            x, W[:, :2].to(x), GAIN.to(x), 2, groups=2
        ),
        "transposed 1d": lambda x: F.conv_transpose1d(x[:, :, 0], W[:, :, 0].to(x), None, 2, 1, 1),
        "unfold": lambda x: F.unfold(x, 2, 2, 1, 2),
        "fold": lambda x: F.fold(x[..., :6].flatten(2), (7, 7), 2),
        "addmm": lambda x: torch.addmm(x[0, 0, :, :1], x[0, 1], x[0, 2].T, beta=0.5, alpha=-2),
        "spectrum": lambda x: torch.view_as_real(torch.fft.rfft(x)),
        "scaled spectrum": lambda x: torch.view_as_real(torch.fft.rfft(x, 8, norm="ortho")),
        "spectrum of columns": lambda x: torch.view_as_real(torch.fft.rfft(x, dim=2)),
        "magnitudes": lambda x: torch.fft.rfft(x).abs(),
        "spectrum 2d": lambda x: torch.view_as_real(torch.fft.rfft2(x)),
        "stft": lambda x: torch.view_as_real(
            torch.stft(x.flatten(1), 16, window=torch.ones(16), return_complex=True)
        ),
    },
    "activations": {
        **{
            each.__name__: each
            for each in (
                *(F.gelu, F.elu, F.selu, F.celu, F.silu, F.mish, F.softplus, F.softsign),
                *(F.logsigmoid, F.hardswish, F.hardsigmoid, F.hardshrink, F.softshrink),
                *(torch.sigmoid, torch.tanh, torch.erf, torch.expm1, torch.sin, torch.asinh),
                *(torch.sign, torch.round, torch.floor, torch.ceil, torch.trunc, torch.frac),
            )
        },
        "tanh gelu": lambda x: F.gelu(x, approximate="tanh"),
        "glu": lambda x: F.glu(x, 2),
        "steep leaky_relu": lambda x: F.leaky_relu(x, -2.0),
        "logit": lambda x: x.logit(1e-3),
        "log1p": lambda x: x.abs().log1p(),
        "threshold": lambda x: F.threshold(x, 0.5, -3.0),
    },
    "arithmetic": {
        "remainder": lambda x: x % -1.5,
        "remainder of tensors": lambda x: x % ROW.to(x),
        "integer remainder": lambda x: x.long() % 3,
        "negative remainder": lambda x: x.long() % (ORDER[:, None, None] - 4),
        "fmod": lambda x: x.fmod(1.5),
        "floor_divide": lambda x: x // 0.5,
        "integer floor_divide": lambda x: x.long() // -3,
        "div floor": lambda x: x.div(ROW.to(x), rounding_mode="floor"),
        "div trunc": lambda x: x.long().div(3, rounding_mode="trunc"),
        "integer ratio": lambda x: (x.long() / 4).to(x),
        "cube": lambda x: x**3,
        "root": lambda x: x.abs() ** 0.3,
        "power of two": lambda x: 2 ** x.clamp(-9, 9),
        "integer power": lambda x: x.long() ** 3,
        "atan2": lambda x: x[0].atan2(x[1]),
        "rsub": lambda x: torch.rsub(x, 2, alpha=3),
        "sub alpha": lambda x: torch.sub(x, x[:1, :, :1], alpha=0.5),
        "crossed clamp": lambda x: x.clamp(1, -1),
        "clamp by tensors": lambda x: x.clamp(max=x[0]),
        "lerp": lambda x: x[0].lerp(x[1], 0.3),
        "where": lambda x: torch.where(x > 0.5, x, -1),
        "integer and fraction": lambda x: x.long() >= 0.5,
        "to bool": lambda x: x.bool(),
        "to int": lambda x: x.int(),
        "to half": lambda x: x.half().to(x),
        "shift": lambda x: x.int().bitwise_right_shift(1),
        "bits": lambda x: (x.int() & 5) ^ ~x.int(),
    },
    "moving": {
        "reflect": lambda x: F.pad(x, (6, 0, 2, 5), "reflect"),
        "replicate": lambda x: F.pad(x, (9, 1, 0, 2), "replicate"),
        "circular": lambda x: F.pad(x, (2, 1, 0, 3), "circular"),
        "constant": lambda x: F.pad(x, (1, 0, 0, 2, 1, 1), value=-2.5),
        "roll": lambda x: x.roll((-9, 2), (3, 1)),
        "flat roll": lambda x: x.roll(5),
        "flip": lambda x: x.flip(-1, 1),
        "slice": lambda x: x[:, -3:99, 1::4, :-2:3],
        "index": lambda x: x[:, ORDER - 4, :, ORDER],
        "index_select": lambda x: x.index_select(2, ORDER),
        "gather": lambda x: x.gather(2, PICKS[:, :3]),
        "scatter": lambda x: x.scatter(3, PICKS[..., :1], 2.0),
        "scatter_add": lambda x: x.scatter_add(2, PICKS, x),
        "index_add": lambda x: x.index_add(1, ORDER, x),
        "accumulate": lambda x: x[0].index_put((ORDER,), x[1], accumulate=True),
        "tril": lambda x: x.tril(-2),
        "triu": lambda x: x.triu(1),
        "diagonal": lambda x: x.diagonal(-1, 3, 1),
        "windows": lambda x: x.unfold(2, 3, 2),
        "repeat": lambda x: x.repeat(2, 1, 2, 1, 1),
        "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
        "stack": lambda x: torch.stack(x.unbind(1), -1),
        "uneven chunks": lambda x: torch.cat(x.chunk(3, -1)[::-1], -1),
        "arange": lambda x: x + torch.arange(0.5, -0.15, -0.1),
        "linspace": lambda x: x * torch.linspace(-1, 1, 7),
        "one_hot": lambda x: F.one_hot(x.argmax(1), 4),
    },
}
