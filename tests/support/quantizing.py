"""Quantizes a model as an export does, without the time that lowering takes."""

import torch

from neutron_recipes import NeutronRecipeConfig, get_example_input, isolated_export
from neutron_recipes.graph.metrics import ErrorMeter
from neutron_recipes.graph.operators import is_dequantize
from neutron_recipes.graph.provenance import module_path
from neutron_recipes.pipeline.path import capture, quantize
from neutron_recipes.pipeline.plan import Plan, new_recipe
from neutron_recipes.quantization.feeding import Feed
from neutron_recipes.quantization.weighted import is_weighted
from support.programs import PTQ_CPU


def quantized(*arguments, **options):
    return quantization_steps(*arguments, **options).converted


def quantization_steps(model, samples, recipe_type=PTQ_CPU, **options):
    """`samples` is one tensor, whose rows are the calibration data."""
    config = NeutronRecipeConfig((1, *samples.shape[1:]), calibration_data=samples, **options)
    with isolated_export():
        plan = Plan(recipe_type, config, new_recipe(recipe_type, config), {"forward": model})
    example, findings = get_example_input(config.input_specs), plan.findings["forward"]
    feed = Feed(config, "forward", (), [example], findings, config.train_fn)
    with isolated_export():
        return quantize(plan, "forward", capture(plan, "forward", model, example), feed)


@torch.no_grad()
def predictions(model, samples):
    return torch.cat([model(each[None].clone()) for each in samples])


def sqnr(model, graph, samples):
    meter = ErrorMeter()
    meter.add(predictions(model, samples), predictions(graph, samples))
    return meter.sqnr_db


def accuracy(model, images, labels):
    return 100 * float((predictions(model, images).argmax(1) == labels).float().mean())


def float_layers(graph):
    """The paths of the convolutions and linear layers whose weights are not quantized."""
    layers = filter(is_weighted, graph.graph.nodes)
    return {module_path(node) for node in layers if not is_dequantize(node.args[1])}
