import operator
import random

import pytest
import torch
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from neutron_recipes.upstream.merging import MergingPartitioner


def random_graph(generator):
    """From chains to wide tangles, with some operators that have two results."""
    graph, span = Graph(), generator.choice([1, 2, 4, 30])
    values = [graph.placeholder("x")]
    for _ in range(generator.randint(1, 40)):
        inputs = generator.choices(values[-span:], k=generator.randint(1, 3))
        node = graph.call_function(torch.cat, (inputs,))
        if generator.random() < 0.15:
            values += [graph.call_function(operator.getitem, (node, each)) for each in (0, 1)]
        else:
            values.append(node)
    graph.output(generator.choices(values, k=2))
    return GraphModule({}, graph)


def proposed(partitioner_type, graph, supported):
    support = create_op_support(lambda _, node: node in supported)
    partitioner = partitioner_type(graph, support, allows_single_node_partition=True)
    return [(each.id, set(each.nodes)) for each in partitioner.propose_partitions()]


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_the_partitions_and_their_numbers_are_torchs(share):
    generator = random.Random(0)
    for _ in range(100):
        graph = random_graph(generator)
        calls = (node for node in graph.graph.nodes if node.op == "call_function")
        supported = {node for node in calls if generator.random() < share}
        expected = proposed(CapabilityBasedPartitioner, graph, supported)
        assert proposed(MergingPartitioner, graph, supported) == expected
