"""One small instance of each torchvision family, untrained, with statistics from data."""

from functools import partial

import torch
from torch.nn import functional as F
from torchvision import models
from torchvision.models import efficientnet, mobilenetv3, regnet, resnet

from support.judging import set_statistics

SHAPE = (1, 3, 64, 64)
CLASSES = 16


def _mobilenet_v3(**options):
    block = partial(mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1.0)
    blocks = [
        block(16, 3, 16, 16, True, "RE", 2),
        block(16, 3, 48, 24, False, "RE", 2),
        block(24, 5, 72, 24, True, "HS", 1),
    ]
    return models.MobileNetV3(blocks, 64, **options)


def _efficientnet(**options):
    stages = [(1, 3, 1, 16, 8, 1), (4, 3, 2, 8, 16, 2)]
    blocks = [efficientnet.MBConvConfig(*stage) for stage in stages]
    return models.EfficientNet(blocks, 0.2, **options)


FAMILIES = {
    "ResNet": partial(models.ResNet, resnet.BasicBlock, [1, 1, 1, 1]),
    "MobileNetV2": partial(
        models.MobileNetV2, inverted_residual_setting=[[1, 16, 1, 1], [4, 24, 2, 2], [4, 32, 1, 2]]
    ),
    "MobileNetV3": _mobilenet_v3,
    "EfficientNet": _efficientnet,
    "SqueezeNet": partial(models.SqueezeNet, "1_1"),
    "ShuffleNet": partial(models.ShuffleNetV2, [2, 2, 1], [16, 32, 48, 64, 64]),
    "DenseNet": partial(models.DenseNet, 8, (2, 2), 16),
    "RegNet": partial(
        models.RegNet, regnet.BlockParams([1, 2], [16, 32], [8, 16], [1.0] * 2, [2] * 2, 0.25)
    ),
}


def images(count=16, seed=1):
    """Smooth patches and some noise, so that images differ after pooling too."""
    generator = torch.Generator().manual_seed(seed)
    patches = F.interpolate(
        torch.randn(count, 3, 3, 3, generator=generator), SHAPE[2:], mode="bilinear"
    )
    data = patches + 0.3 * torch.randn(count, *SHAPE[1:], generator=generator)
    return [(each[None],) for each in data]


def build(family):
    torch.manual_seed(0)
    batch = torch.cat([image for (image,) in images()])
    return set_statistics(FAMILIES[family](num_classes=CLASSES), [(batch,)])
