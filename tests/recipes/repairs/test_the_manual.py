"""docs/faults.md lists every kind, with an example that has it."""

import re
from pathlib import Path

import pytest
import torch

from neutron_recipes import explain
from neutron_recipes.passes import registry
from neutron_recipes.passes.kinds import Repair

PAGE = (Path(__file__).parents[3] / "docs" / "faults.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"### `(\w+)`.*?```py\n(.*?)```", PAGE, re.DOTALL))


def test_every_kind_has_an_example():
    assert set(EXAMPLES) == {each.name for each in registry.PASSES if isinstance(each, Repair)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXAMPLES)
def test_the_example_has_its_fault(kind):
    torch.manual_seed(0)
    *setup, call = EXAMPLES[kind].splitlines()
    namespace = {"__name__": __name__}
    exec(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1] + "\n".join(setup), namespace)
    assert kind in {each.kind for each in explain(eval(call, namespace)).findings}
