"""torch keeps every graph that it has captured or prepared, and with it the model's weights."""

import contextlib
from collections.abc import Iterator

from torch._dynamo import functional_export
from torch.ao.quantization.fx.utils import assert_and_get_unique_device
from torchao import utils


@contextlib.contextmanager
def leftovers_dropped() -> Iterator[None]:
    namespace = vars(functional_export)
    before = set(namespace)
    try:
        yield
    finally:
        for name in set(namespace) - before:
            if name.startswith("__compiled_fn"):
                del namespace[name]
        for cached in (assert_and_get_unique_device, utils._assert_and_get_unique_device):
            cached.cache_clear()
