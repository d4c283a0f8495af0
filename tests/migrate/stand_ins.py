"""Small packages that accept and refuse what the real ones do, so that projects run here."""

import subprocess
import sys
from pathlib import Path

_SPECS = """
class ModelInputSpec:
    def __init__(self, shape):
        self.shape = shape
"""
_RECIPES = """
import dataclasses, enum

class NXPRecipeType(enum.Enum):
    INT8_PTQ_NEUTRON = 1

@dataclasses.dataclass(frozen=__name__ == "neutron_recipes")
class NeutronRecipeConfig:
    input_spec: object
    use_profiling: bool = False
    get_calibration_inputs_fn: object = None
    keep_old_bytes: bool = False
    random_calibration: bool = False

class NXPRecipeProvider:
    def create_recipe(self, recipe_type, neutron_recipe_config):
        assert isinstance(recipe_type, NXPRecipeType)
        assert isinstance(neutron_recipe_config, NeutronRecipeConfig)
        return [spec.shape for spec in to_model_input_spec(neutron_recipe_config.input_spec)]
"""
_EXPORT = """
def to_quantized_edge_program(model, input_spec, get_calibration_inputs_fn=None):
    specs = to_model_input_spec(input_spec)
    return model, [spec.shape for spec in specs], (get_calibration_inputs_fn or len)(specs)
"""
_NXP = "executorch/backends/nxp"
_OLD = "executorch.backends.nxp.tests.executorch_pipeline"
_FILES = {
    f"{_NXP}/tests/executorch_pipeline.py": f"""{_SPECS}{_EXPORT}
TARGET = 'imxrt700'
def to_model_input_spec(specs):
    assert all(isinstance(spec, ModelInputSpec) for spec in specs)
    return specs
""",
    f"{_NXP}/tests/dataset_creator.py": f"""from {_OLD} import to_model_input_spec
def samples(specs):
    return len(to_model_input_spec(specs))
""",
    f"{_NXP}/recipes/__init__.py": f"from {_OLD} import to_model_input_spec\n{_RECIPES}",
    "neutron_recipes.py": f"""{_SPECS}{_RECIPES}{_EXPORT.replace("def ", "def _")}
def to_model_input_spec(specs):
    return [ModelInputSpec(spec.shape) for spec in specs]

def lower_model(model, recipe_type, config):
    assert isinstance(recipe_type, NXPRecipeType) and isinstance(config, NeutronRecipeConfig)
    assert config.random_calibration or config.get_calibration_inputs_fn
    return _to_quantized_edge_program(model, config.input_spec, config.get_calibration_inputs_fn)
""",
    "neutron_legacy.py": f"from neutron_recipes import *\n{_EXPORT}",
    "vendor.py": "def lower_model(): pass\n",
    # The real one takes longer to import than all the rest takes to run.
    "mock.py": """import importlib
def patch(target, value):
    module, _, name = target.rpartition(".")
    setattr(importlib.import_module(module), name, value)
""",
}


def install(site: Path) -> None:
    for name, text in _FILES.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)


def output_of(project: Path, site: Path) -> str:
    """Of the project's main.py."""
    command = [sys.executable, "-S", "-B", "main.py"]
    environment = {"PYTHONPATH": str(site)}
    result = subprocess.run(
        command, cwd=project, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
