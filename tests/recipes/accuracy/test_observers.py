import pickle

import pytest
import torch
from torch import nn

from neutron_recipes import CalibrationError, ConfigError, ConfigTypeError, NeutronRecipeConfig
from neutron_recipes.quantization.observers import MseObserver, PercentileObserver
from support import hard_cases
from support.models import Function, build
from support.programs import QAT_CPU
from support.quantizing import accuracy, quantized, sqnr

INT8 = {"dtype": torch.int8, "quant_min": -128, "quant_max": 127}


def range_of(kind, samples):
    observer = kind(**INT8)
    for sample in samples:
        observer(sample)
    observer.narrow(calls_per_sample=1)
    return float(observer.min_val), float(observer.max_val)


def test_percentile_wins_back_what_a_wild_value_loses(plain, caplog):
    model, calibration, test = hard_cases.with_wild_value(plain)
    assert accuracy(quantized(model, calibration), *test) < 75
    caplog.clear()
    # First, where the export's own check meets it.
    mended = quantized(model, calibration.roll(-5, 0), observer="percentile")
    assert not caplog.messages
    assert accuracy(mended, *test) >= accuracy(model, *test) - 1


@pytest.mark.parametrize("observer", ["minmax", "mse"])
def test_the_rare_peaks_that_the_histogram_clips_are_kept(observer):
    """The histogram charges a rounding error for each zero, and so clips sparse tensors."""
    torch.manual_seed(0)
    samples = torch.zeros(16, 1, 128, 256)
    samples[:, 0, 0, :2] = 1 + torch.rand(16, 2)
    model = Function(lambda _, x: x[:, 0, 0, :2] + x[:, 0, 1, :2])
    before = sqnr(model, quantized(model, samples), samples)
    assert sqnr(model, quantized(model, samples, observer=observer), samples) > before + 6


def test_mse_finds_the_range_that_a_search_over_the_values_finds():
    torch.manual_seed(0)
    values = torch.empty(200_000).exponential_() ** 1.2

    def error(high):
        rounded = torch.fake_quantize_per_tensor_affine(values, high / 255, 0, 0, 255)
        return float((rounded - values).square().mean())

    best = min(error(float(high)) for high in torch.linspace(0.5, 1, 30) * values.max())
    assert error(range_of(MseObserver, values.chunk(20))[1]) < 1.03 * best


@pytest.mark.parametrize("wild", [1e3, -1e30])
def test_percentile_leaves_out_a_wild_sample_of_any_size_and_in_any_place(wild):
    samples = [torch.linspace(-1, 2, 50)] * 15 + [torch.full((50,), wild)]
    assert range_of(PercentileObserver, samples) == pytest.approx((-1, 2), rel=0.04)
    assert range_of(PercentileObserver, samples) == range_of(PercentileObserver, samples[::-1])


def test_percentile_keeps_all_of_a_few_samples_and_a_lone_event():
    assert range_of(PercentileObserver, torch.tensor([[1.0], [2.0], [9.0]]))[1] == 9
    assert range_of(PercentileObserver, [torch.zeros(4)] * 20 + [torch.ones(4)]) == (0, 1)


@pytest.mark.parametrize("kind", [PercentileObserver, MseObserver])
def test_memory_is_flat_in_the_number_of_samples(kind):
    observer, sizes = kind(**INT8), []
    for _ in range(2):
        for sample in torch.randn(100, 64):
            observer(sample)
        sizes.append(len(pickle.dumps(observer)))
    assert sizes[1] < sizes[0] + 64


def test_nan_is_traced_to_its_layer():
    model = build(lambda: Function(lambda self, x: self.fc(x.log()), fc=nn.Linear(4, 4)))
    with pytest.raises(CalibrationError, match=r"log.* gives NaN"):
        quantized(model, torch.randn(4, 4), observer="minmax")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"observer": "min-max"}, ConfigError, "one of 'histogram', 'minmax'"),
        ({"observer": "mse", "get_quantizer_fn": list}, ConfigError, "observer or get_quantizer"),
        ({"equalize": "no"}, ConfigTypeError, "neither true nor false"),
        ({"keep_float": [nn.ReLU()]}, ConfigTypeError, r"keep_float: ReLU\(\) is not text"),
        ({"keep_old_bytes": True, "observer": "mse"}, ConfigError, "observer would change"),
        ({"keep_old_bytes": True, "equalize": True}, ConfigError, "equalize would change"),
        ({"keep_old_bytes": True, "correct_bias": True}, ConfigError, "correct_bias would change"),
        ({"keep_old_bytes": True, "keep_float": "fc"}, ConfigError, "keep_float would change"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        NeutronRecipeConfig((1, 4), **options)


def test_qat_refuses_what_it_would_ignore():
    with pytest.raises(ConfigError, match="observer is for post-training"):
        quantized(nn.Linear(4, 4), torch.randn(4, 4), QAT_CPU, observer="mse")
