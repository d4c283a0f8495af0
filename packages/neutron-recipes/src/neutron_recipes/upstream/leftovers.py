"""torch keeps every graph that it has captured, prepared or traced through, with its weights."""

import contextlib
from collections.abc import Iterator

from torch import nn
from torch._dynamo import functional_export
from torch._subclasses import FakeTensorMode
from torch.ao.quantization.fx.utils import assert_and_get_unique_device
from torchao import utils


@contextlib.contextmanager
def leftovers_dropped() -> Iterator[None]:
    namespace = vars(functional_export)
    before = set(namespace)
    cached_calls = len(FakeTensorMode.cache)
    try:
        yield
    finally:
        for name in set(namespace) - before:
            if name.startswith("__compiled_fn"):
                del namespace[name]
        for call in list(FakeTensorMode.cache)[cached_calls:]:
            if any(isinstance(argument, nn.Module) for argument in call.key):
                del FakeTensorMode.cache[call]
        for cached in (assert_and_get_unique_device, utils._assert_and_get_unique_device):
            cached.cache_clear()
