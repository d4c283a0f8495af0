"""The operator table says what the installed ExecuTorch does."""

import collections

import torch
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.backends.nxp.neutron_partitioner import QDQClusterRecognizer
from executorch.backends.nxp.quantizer import patterns

from neutron_recipes import get_default_quantizer
from neutron_recipes.graph.operators import overload_name, short_name
from neutron_recipes.graph.table import TABLE, Trait


def names(column, trait):
    return {name for row in TABLE if trait in row.traits for name in getattr(row, column).split()}


def test_each_name_is_an_operator_and_has_one_row():
    for column in ("aten", "edge"):
        counts = collections.Counter(name for row in TABLE for name in getattr(row, column).split())
        assert set(counts.values()) == {1}
        assert all(
            hasattr(torch.ops.aten, name) or hasattr(torch.ops.dim_order_ops, name)
            for name in counts
        )


def test_the_operators_that_inherit_a_range():
    quantizer = get_default_quantizer(NeutronTargetSpec("imxrt700"), False)
    pattern_of = {
        short_name(overload_name(op)): each.pattern
        for op, each in quantizer.op_to_quantizer.items()
    }
    sharing = (patterns.SharedSpecPattern, getattr(patterns, "SharedSpecMultipleInputPattern", ()))
    expected = {name for name, pattern in pattern_of.items() if isinstance(pattern, sharing)}
    # These three decide for each call.
    assert names("aten", Trait.INHERITS) & pattern_of.keys() == expected | {
        "cat",
        "clamp",
        "hardtanh",
    }


def test_the_operators_that_are_delegated_with_a_neighbour():
    carried = {short_name(overload_name(op)) for op in QDQClusterRecognizer.AUXILIARY_OPS}
    assert names("edge", Trait.CARRIED) == carried - {"getitem"}
