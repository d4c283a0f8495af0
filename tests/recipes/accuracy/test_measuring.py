import re

import pytest
import torch
from torch import nn

from neutron_recipes import HookError, to_model_input_spec, verify
from neutron_recipes.accuracy.tally import Tally
from neutron_recipes.accuracy.top1 import top1
from neutron_recipes.data import LabelledSample
from support import hard_cases
from support.programs import PTQ, session
from support.quantizing import accuracy


@pytest.fixture(scope="module")
def harmed(plain):
    case = hard_cases.with_uneven_channels(plain)
    options = {"calibration_data": case.calibration, "accuracy_guard": False}
    return case, session(case.model, PTQ, hard_cases.SHAPE, **options)


def tally(expected, actual, labels, metric=None, batch=1):
    """As if the float model returned its input."""
    expected, actual = torch.tensor(expected), torch.tensor(actual)
    specs = to_model_input_spec((batch, *expected.shape[1:]))
    result = Tally(specs, metric)
    for start in range(0, len(labels), batch):
        rows = (start + torch.arange(batch)).clamp(max=len(labels) - 1)
        own = torch.tensor(labels[start : start + batch])
        sample = LabelledSample((expected[rows],), own, len(own), ())
        result.add(sample, sample.inputs, [actual[rows]])
    return result


def test_labels_give_both_accuracies_and_the_worst_classes(harmed):
    case, export = harmed
    images, labels = case.test
    words = [(image, f"shape {int(label)}") for image, label in zip(images, labels, strict=True)]
    result = verify(export, case.model, words, layer_samples=0)
    measured = result.accuracy
    assert measured.float_score == accuracy(case.model, images, labels) == 100
    assert measured.int8_score == pytest.approx(100 * result.outputs[0].top1_agreement)
    assert 5 < measured.drop_interval[0] < measured.drop < measured.drop_interval[1]
    assert measured.worst_classes[0].drop > measured.drop
    assert re.search(r"class shape \d falls from 100.0% to [\d.]+% of 12", str(result))
    assert result.caveats == ()


def test_calibration_data_and_few_samples_are_pointed_out(harmed):
    case, export = harmed
    samples = torch.cat([case.calibration[9:12], case.test[0][:2]])
    text = str(verify(export, case.model, samples, layer_samples=0))
    assert "3 of the samples are calibration data" in text
    assert "Too few samples: with 5, each is 20 points" in text


@pytest.mark.parametrize("form", [list, iter])
def test_faulty_labels_stop_nothing_else(harmed, form):
    case, export = harmed
    data = list(zip(case.test[0][:4, None], [0, 1, [object()], 3], strict=True))
    result = verify(export, case.model, form(data), layer_samples=0)
    assert (result.sample_count, result.accuracy) == (4, None)
    assert "Accuracy was not measured. The label of sample 2" in result.caveats[-1]


def test_the_interval_holds_the_true_drop_19_times_in_20():
    generator, held = torch.Generator().manual_seed(0), 0
    for draws in torch.rand(400, 200, generator=generator):
        # 4% are lost and 1% are won.
        choices = ((draws < 0.01).long(), (draws > 0.96).long())
        low, high = top1(torch.zeros(200).long(), *choices, ()).drop_interval
        held += low <= 3 <= high
    assert 0.93 <= held / 400 <= 0.99


@pytest.mark.parametrize("scores", [[0.1, 0.4, 0.6, 0.9], [-3.0, -0.2, 0.2, 3.0]])
def test_a_lone_output_is_a_probability_or_a_logit(scores):
    expected = [[each] for each in scores]
    result = tally(expected, [expected[0], expected[2], *expected[2:]], [0, 0, 1, 1])
    assert (result.accuracy().float_score, result.accuracy().drop, result.agreement) == (
        100,
        25,
        75,
    )


@pytest.mark.parametrize("values", [[0.0, 0.5, 20.0], [-9.0, -2.0, -0.5]])
def test_a_regressor_has_no_agreement_to_pass_a_check_with(values):
    expected = [[each] for each in values]
    assert tally(expected, [expected[-1]] * 3, [0.5] * 3).agreement is None


def test_a_model_may_return_the_class_itself():
    result = tally([[2], [5], [7], [0]], [[2], [5], [3], [0]], [2, 5, 7, 1])
    assert (result.accuracy().float_score, result.accuracy().drop, result.agreement) == (75, 25, 75)


def test_one_hot_labels_and_a_short_last_batch():
    right, wrong = [0.0, 1.0], [1.0, 0.0]
    result = tally([right] * 5, [right] * 4 + [wrong], [right] * 5, batch=4)
    assert (result.accuracy().sample_count, result.accuracy().drop, result.agreement) == (5, 20, 80)


@pytest.mark.parametrize(
    ("labels", "caveat"),
    [([1, 2], "A label is 2"), ([0.5, 1.5], "Give a metric"), ([0, 0], "as often as a guess")],
)
def test_labels_that_do_not_fit(labels, caveat):
    result = tally([[0.0, 1.0]] * 2, [[0.0, 1.0]] * 2, labels)
    assert caveat in list(result.caveats(result.accuracy(), None))[-1]


def test_a_metric_gets_all_outputs_and_the_inputs_if_it_asks():
    def closeness(outputs, labels, inputs):
        assert (outputs.shape, labels.shape) == ((4, 1), (4,))
        return -(outputs - inputs).abs().mean()

    rows = [[1.0], [2.0], [3.0], [4.0]]
    result = tally(rows, [[3.0], *rows[1:]], [0.5] * 4, closeness).accuracy()
    assert (result.measure, result.float_score, result.drop) == ("closeness", 0, 0.5)
    assert result.drop_interval[0] == 0 < result.drop < result.drop_interval[1]


@pytest.mark.parametrize(
    ("metric", "message"),
    [(lambda outputs, _: outputs, "return one number"), (lambda *_: float("nan"), "gave nan")],
)
def test_a_faulty_metric(metric, message):
    with pytest.raises(HookError, match=message):
        tally([[1.0], [2.0]], [[1.0], [2.0]], [0, 1], metric).accuracy()


def test_a_metric_through_verify(harmed):
    case, export = harmed
    data = tuple(each[:10] for each in case.test)

    def metric(outputs, labels):
        return -nn.functional.cross_entropy(outputs, labels)

    result = verify(export, case.model, data, layer_samples=0, metric=metric).accuracy
    assert result.float_score == pytest.approx(
        float(metric(case.model(data[0]), data[1])), abs=1e-4
    )
    assert result.drop > 0
