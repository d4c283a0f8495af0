"""What ExecuTorch's CPU kernels and converter can do. No graph shows this, so each was run."""

import functools
from importlib import resources

import yaml
from executorch import version

_RELEASE = tuple(map(int, version.__version__.split(".")[:2]))

# Besides pointwise operators whose operands all have that layout.
TAKE_CHANNELS_LAST = (
    *(
        "convolution",
        "max_pool2d_with_indices",
        "upsample_nearest2d",
        "upsample_bilinear2d",
        "copy",
    ),
    *("quantize_per_tensor", "dequantize_per_tensor", "dequantize_per_channel"),
    *("_clone_dim_order", "_to_dim_order_copy"),
    *(["constant_pad_nd"] if _RELEASE >= (1, 6) else []),
)

# Their variance is the mean square less the squared mean.
ONE_PASS_NORMS = (
    "group_norm",
    *(["layer_norm", "instance_norm", "batch_norm"] if _RELEASE < (1, 6) else []),
)

PAD_CAN_CROP = _RELEASE >= (1, 6)
CONVOLUTION_CAN_CHANGE_LAYOUT = _RELEASE >= (1, 6)
CONVOLUTION_TAKES_VOLUMES = _RELEASE >= (1, 6)
# The converter copies a max pool's result that leaves its partition.
COPIES_POOLED_OUTPUT = _RELEASE >= (1, 6)


@functools.cache
def portable_kernels() -> frozenset[str]:
    """Such as `add.out`. The host's runtime has more, which are not built for a Cortex-M."""
    listing = resources.files("executorch.kernels.portable") / "functions.yaml"
    entries = yaml.safe_load(listing.read_bytes())
    return frozenset((each.get("op") or each["func"]).partition("(")[0] for each in entries)
