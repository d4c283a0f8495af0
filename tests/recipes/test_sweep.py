"""No model is wrong without a warning. `nox -s sweep` runs all of these, and prints a summary."""

import os

import pytest

from neutron_recipes import CalibrationError, NXPRecipeType
from support import generator
from support.judging import fake_quantized_sqnr, kinds, program_sqnr
from support.programs import PTQ, session

COUNT, IN_CI = 300, 6
SEED = int(os.environ.get("SWEEP_SEED", 0))
GOOD_DB = 20
# Plain fake quantization gives every tensor its own range, and the NPU cannot always.
TOLERATED_DB = 9


def judge(record_property, name, model, recipe_type, spec, data):
    exported = session(model, recipe_type, spec, calibration_data=data, compiler="host")
    ours = program_sqnr(exported, model, data)
    plain = None if ours >= GOOD_DB else fake_quantized_sqnr(model, data)
    warnings = kinds(exported, repaired=False)
    is_right = ours >= GOOD_DB or ours >= plain - TOLERATED_DB
    repairs = kinds(exported, repaired=True)
    record_property("sweep", (name, ours, is_right, sorted(repairs), sorted(warnings)))
    assert is_right or warnings, f"{ours:.1f} dB, where plain fake quantization has {plain:.1f} dB"
    return is_right


@pytest.mark.parametrize(
    "index",
    [pytest.param(each, marks=() if each < IN_CI else pytest.mark.sweep) for each in range(COUNT)],
)
def test_generated_model(record_property, index):
    blueprint = generator.blueprints(COUNT, SEED)[index]
    print(blueprint)
    recipe_type = NXPRecipeType.from_flags(
        use_qat=blueprint.qat, delegate_to_npu=blueprint.delegates
    )
    model, data = blueprint.build(), blueprint.samples()
    try:
        judge(record_property, index, model, recipe_type, blueprint.spec, data)
    except CalibrationError as error:
        # The one refusal that a finite model can meet. Its advice must hold.
        if "Use a PTQ recipe" not in str(error):
            raise
        recipe_type = NXPRecipeType.from_flags(use_qat=False, delegate_to_npu=blueprint.delegates)
        judge(record_property, index, model, recipe_type, blueprint.spec, data)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "family",
    [
        *("ResNet", "MobileNetV2", "MobileNetV3", "EfficientNet"),
        *("SqueezeNet", "ShuffleNet", "DenseNet", "RegNet"),
    ],
)
def test_torchvision_family(record_property, family):
    from support import families

    assert judge(
        record_property, family, families.build(family), PTQ, families.SHAPE, families.images()
    )


def test_the_sweep_uses_every_block():
    used = {step.block for each in generator.blueprints(COUNT, SEED) for step in each.steps}
    assert used == set(generator.BLOCKS)
