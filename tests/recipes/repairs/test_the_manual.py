"""docs/faults.md lists every kind, with an example that has it."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest
import torch

from neutron_recipes import explain
from neutron_recipes.passes import repairs

PAGE = (Path(__file__).parents[3] / "docs" / "faults.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"### `(\w+)`.*?```py\n(.*?)```", PAGE, re.DOTALL))


def test_every_kind_has_an_example():
    names = (each.name for each in pkgutil.iter_modules(repairs.__path__))
    modules = (importlib.import_module(f"{repairs.__name__}.{name}") for name in names)
    assert set(EXAMPLES) == {each.FAULT.kind for each in modules if hasattr(each, "FAULT")}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXAMPLES)
def test_the_example_has_its_fault(kind):
    torch.manual_seed(0)
    *setup, call = EXAMPLES[kind].splitlines()
    namespace = {"__name__": __name__}
    exec(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1] + "\n".join(setup), namespace)
    assert kind in {each.kind for each in explain(eval(call, namespace)).findings}
