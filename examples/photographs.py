"""Real photographs that come with scikit-image and scikit-learn, as inputs for ImageNet models."""

from collections.abc import Sequence

import numpy as np
import skimage.data
import timm
import torch
from sklearn.datasets import load_sample_image
from torch import nn
from torchvision.transforms import v2

INPUT_SHAPE = (1, 3, 224, 224)

# No photograph is in both.
CALIBRATION = ("astronaut", "coffee", "rocket", "china.jpg", "camera", "brick", "coins", "retina")
HELD_OUT = ("chelsea", "flower.jpg", "immunohistochemistry", "clock", "grass", "hubble_deep_field")


def resnet18() -> nn.Module:
    """Downloaded from huggingface.co on first use."""
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()


def crops(names: Sequence[str], each: int) -> torch.Tensor:
    """The same random crops every time, normalized as the model was trained."""
    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.RGB(),
            v2.RandomResizedCrop(INPUT_SHAPE[2:], scale=(0.3, 1.0)),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
            v2.ToPureTensor(),
        ]
    )
    photographs = list(map(_load, names))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return torch.stack([prepare(photo) for _ in range(each) for photo in photographs])


def _load(name: str) -> np.ndarray:
    photo = load_sample_image(name) if name.endswith(".jpg") else getattr(skimage.data, name)()
    return photo.copy()
