"""Ways to export a model, and to look at the result."""

import operator
import os
import subprocess
import sys
import textwrap

import torch
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.export import ExportRecipe, export
from executorch.runtime import Runtime

from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, export_model, lower_model
from support import SDK_DOUBLE_DIR

PTQ = NXPRecipeType.INT8_PTQ_NEUTRON
PTQ_CPU = NXPRecipeType.INT8_PTQ_NO_DELEGATE
QAT = NXPRecipeType.INT8_QAT_NEUTRON
QAT_CPU = NXPRecipeType.INT8_QAT_NO_DELEGATE


def recipe(recipe_type, input_spec, **options):
    config = NeutronRecipeConfig(input_spec, **options)
    return ExportRecipe.get_recipe(recipe_type, neutron_recipe_config=config)


def standard_export(model, example_inputs, recipe_type, input_spec, **options):
    return export(model, example_inputs, recipe(recipe_type, input_spec, **options))


def session(model, recipe_type, input_spec, combine_with=(), **options):
    torch.manual_seed(7)
    config = NeutronRecipeConfig(input_spec, **{"random_calibration": True} | options)
    return export_model(model, recipe_type, config, combine_with=combine_with)


def pte(*arguments, **options):
    return session(*arguments, **options).get_pte_buffer()


def lower(model, recipe_type, input_spec, combine_with=(), **options):
    torch.manual_seed(7)
    config = NeutronRecipeConfig(input_spec, **{"random_calibration": True} | options)
    return lower_model(model, recipe_type, config, combine_with=combine_with)


def run(buffer, inputs, method="forward"):
    """Run a program on ExecuTorch's own runtime."""
    program = Runtime.get().load_program(buffer)
    return [output.clone() for output in program.load_method(method).execute(list(inputs))]


def delegates(manager, method="forward"):
    """The method's delegates, in call order."""
    graph = manager.exported_program(method).graph_module
    found = (getattr(graph, node.target) for node in graph.graph.find_nodes(op="get_attr"))
    return [each for each in found if isinstance(each, LoweredBackendModule)]


def backends(manager, method="forward"):
    return [delegate.backend_id for delegate in delegates(manager, method)]


def operators(program):
    """Operators such as `aten.relu.default`, without (de)quantization and delegate calls."""
    targets = (node.target for node in program.graph.nodes if node.op == "call_function")
    return [
        target.__name__
        for target in targets
        if target is not operator.getitem and target.__name__.startswith("aten.")
    ]


def cpu_operators(manager, method="forward"):
    return operators(manager.exported_program(method))


def io_dtypes(manager, method="forward"):
    program = manager.exported_program(method)
    names = program.graph_signature.user_inputs
    inputs = [node for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    outputs = program.graph.output_node().args[0]
    return [[node.meta["val"].dtype for node in nodes] for nodes in (inputs, outputs)]


def python_command(code):
    # Collecting garbage is a tenth of the time that importing torch and ExecuTorch takes.
    return [sys.executable, "-c", f"import gc; gc.disable()\n{textwrap.dedent(code)}"]


def python_environment(sdk_dir=SDK_DOUBLE_DIR):
    """For a new interpreter. Pass `sdk_dir=None` for a machine without the SDK."""
    folders = filter(None, [sdk_dir, os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    environment.pop("NEUTRON_COMPILER", None)
    return environment


def run_python(code, sdk_dir=SDK_DOUBLE_DIR, cwd=None):
    result = subprocess.run(
        python_command(code),
        env=python_environment(sdk_dir),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result
