"""Small models that between them reach each branch of quantization and lowering."""

import torch
from torch import nn

from neutron_recipes import ModelInputSpec

IMAGE = (1, 4, 8, 8)
VECTOR = (1, 16)


class Function(nn.Module):
    """`function(self, *inputs)` as a module, with the given submodules and parameters."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


class TwoInTwoOut(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 8, 3, padding=1)
        self.linear = nn.Linear(16, 8)

    def forward(self, image, vector):
        return self.conv(image).relu(), self.linear(vector)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(8, 16)
        self.linear = nn.Linear(16, 8)

    def forward(self, indices):
        return self.linear(self.table(indices).mean(1))


def linear():
    return nn.Sequential(nn.Linear(16, 8))


def conv():
    return nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU())


def conv_bn_dropout():
    return nn.Sequential(
        *(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.3)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 8)),
    )


def linear_bn():
    return nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 8))


def depthwise():
    return nn.Sequential(nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU6())


def conv_1d():
    return nn.Sequential(nn.Conv1d(4, 8, 3), nn.ReLU(), nn.AvgPool1d(2))


def preserved_ops():
    return nn.Sequential(
        *(nn.Conv2d(4, 8, 1), nn.PReLU(8), nn.ZeroPad2d(1), nn.Conv2d(8, 8, 3), nn.Hardswish())
    )


def padded(*modes):
    """Neutron keeps some modes of padding whole, and lets the others decompose."""

    def forward(self, x):
        x = self.conv(x)
        for mode in modes:
            x = nn.functional.pad(x, (1, 1, 1, 1), mode)
        return nn.functional.hardswish(x) if "reflect" in modes else x

    return lambda: Function(forward, conv=nn.Conv2d(4, 4, 3))


def two_partitions():
    """Neutron has no converter for ELU."""
    return nn.Sequential(nn.Conv2d(4, 8, 3), nn.ELU(), nn.Conv2d(8, 8, 3))


def no_op():
    return Function(lambda self, x: x + self.zeros, zeros=nn.Parameter(torch.zeros(IMAGE)))


def reshapes_by_batch():
    return Function(
        lambda self, x: self.linear(self.conv(x).relu().view(x.size(0), -1)),
        conv=nn.Conv2d(4, 2, 3),
        linear=nn.Linear(72, 8),
    )


def cpu_permute():
    """Leaves a quantized permute on the CPU when `aten::permute` is excluded."""
    return Function(lambda self, x: self.conv(x).permute(0, 3, 1, 2), conv=nn.Conv2d(4, 8, 3))


# name: (factory, input_spec)
CASES = {
    "linear": (linear, VECTOR),
    "conv": (conv, IMAGE),
    "conv_bn_dropout": (conv_bn_dropout, IMAGE),
    "linear_bn": (linear_bn, (2, 16)),
    "depthwise": (depthwise, IMAGE),
    "conv_1d": (conv_1d, (1, 4, 16)),
    "preserved_ops": (preserved_ops, IMAGE),
    "pad_kept": (padded("reflect"), IMAGE),
    "pad_decomposed": (padded("constant"), IMAGE),
    "pad_mixed": (padded("constant", "reflect"), IMAGE),
    "two_in_two_out": (TwoInTwoOut, [IMAGE, VECTOR]),
    "two_partitions": (two_partitions, IMAGE),
    "no_op": (no_op, IMAGE),
    "channels_last": (
        lambda: conv().to(memory_format=torch.channels_last),
        [ModelInputSpec(IMAGE, dim_order=torch.channels_last)],
    ),
    "reshapes_by_batch": (reshapes_by_batch, IMAGE),
    "cpu_permute": (cpu_permute, IMAGE),
}


def build(factory):
    """The model, in train mode, with the same weights and BatchNorm statistics every time."""
    torch.manual_seed(0)
    model = factory()
    for module in model.modules():
        if getattr(module, "running_mean", None) is not None:
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 1.5)
    return model


def samples(*shapes, count=4):
    generator = torch.Generator().manual_seed(1)
    return [
        tuple(torch.randn(shape, generator=generator) for shape in shapes) for _ in range(count)
    ]


def mlperf_tiny(name):
    """The factory and input shape of one of ExecuTorch's MLPerf Tiny models."""
    from executorch.examples.models import mlperf_tiny

    example = getattr(mlperf_tiny, f"{name}Model")()
    return example.get_eager_model, tuple(example.get_example_inputs()[0].shape)


MLPERF_TINY = ("DeepAutoEncoder", "DSCNNKWS", "ResNet8", "MobileNetV1025")
