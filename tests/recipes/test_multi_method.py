from pathlib import Path

import pytest
import torch
from torch import nn

from neutron_recipes import ConfigError
from support import models
from support.models import IMAGE, VECTOR, build, samples
from support.programs import PTQ, PTQ_CPU, backends, io_dtypes, lower, run, standard_export

SPECS = {"image": IMAGE, "vector": VECTOR}


def test_each_method_has_its_own_spec_and_calibration_on_the_standard_route():
    methods = {"image": build(models.conv), "vector": build(models.linear)}
    data = {"image": samples(IMAGE), "vector": [(50 * x,) for (x,) in samples(VECTOR)]}
    examples = {name: [(torch.zeros(shape),)] for name, shape in SPECS.items()}
    program = standard_export(methods, examples, PTQ_CPU, SPECS, calibration_data=data)
    for name, model in methods.items():
        expected = model(*data[name][0])
        (output,) = run(program.get_pte_buffer(), data[name][0], name)
        assert 0 < (output - expected).abs().max() < 0.03 * expected.abs().max()


def test_methods_are_partitioned_against_their_own_weights():
    adds_zeros, adds_ones = models.no_op(), models.no_op()
    adds_ones.zeros = nn.Parameter(torch.ones(IMAGE))
    calls = []
    edge = lower(
        {"zeros": adds_zeros, "ones": adds_ones},
        PTQ,
        IMAGE,
        pre_partitioning_callback=lambda _, programs: calls.append(list(programs)),
    )
    assert (backends(edge, "zeros"), backends(edge, "ones")) == ([], ["NeutronBackend"])
    assert calls == [["zeros", "ones"]]


@pytest.mark.parametrize(("name", "prefix"), [("forward", ""), ("first", "first_")])
def test_every_method_is_delegated_with_int8_io_and_files_of_its_own(name, prefix):
    edge = lower(
        {name: models.linear(), "other": models.linear()},
        PTQ,
        VECTOR,
        remove_quant_io_ops=True,
        intermediates_dir="files",
    )
    for method in (name, "other"):
        assert backends(edge, method) == ["NeutronBackend"]
        assert io_dtypes(edge, method) == [[torch.int8], [torch.int8]]
    assert {f"{prefix}input0_scale", "other_output0_zp"} <= edge.config_methods
    tflite_models = {file.read_bytes() for file in Path("files").glob("*/*_pure.et.tflite")}
    assert len(tflite_models) == 2


def test_a_missing_method_is_refused_before_any_work():
    prepared = []
    with pytest.raises(ConfigError, match=r"calibration_data .* no entry for 'vector'"):
        lower(
            {"image": models.conv(), "vector": models.linear()},
            PTQ,
            SPECS,
            calibration_data={"image": samples(IMAGE)},
            post_prepare_passes=prepared.append,
        )
    assert prepared == []
