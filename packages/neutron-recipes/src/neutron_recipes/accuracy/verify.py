"""Compares a lowered program, run on the host, with the float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from neutron_recipes.accuracy.equalized import as_equalized
from neutron_recipes.accuracy.judge import Judge, OutputError
from neutron_recipes.accuracy.labelled import LabelledStream
from neutron_recipes.accuracy.layers import LayerComparison, LayerError
from neutron_recipes.accuracy.own_metric import Metric, check_metric
from neutron_recipes.accuracy.tally import Tally
from neutron_recipes.accuracy.top1 import Accuracy
from neutron_recipes.data import CalibrationData, check_data_type
from neutron_recipes.data.reading import counted
from neutron_recipes.errors import ConfigError, ModelError
from neutron_recipes.inputs.models import (
    ModelLike,
    as_methods,
    check_model,
    runnable,
)
from neutron_recipes.programs.feeding import as_fed, as_read, float_specs
from neutron_recipes.programs.method import Lowered, Method, TensorInfo
from neutron_recipes.programs.saved import Saved
from neutron_recipes.programs.simulate import Simulator
from neutron_recipes.quantization.record import Record, record_of
from neutron_recipes.upstream.inspection import flatten_outputs


@dataclass(frozen=True)
class Verification:
    """How close one method is to the float model. `layers` are in the order of execution.

    `accuracy` needs labels or a metric. `agreement`, in percent, is how often the first output
    decides as the float model's does. `caveats` say why the figures may mislead.
    """

    method: str
    sample_count: int
    outputs: tuple[OutputError, ...]
    layer_sample_count: int
    layers: tuple[LayerError, ...]
    accuracy: Accuracy | None = None
    agreement: float | None = None
    caveats: tuple[str, ...] = ()

    @property
    def sqnr_db(self) -> float:
        """The SQNR of the worst output, or of a part of one that is lost."""
        return min(output.worst_db for output in self.outputs)

    @property
    def weakest(self) -> str:
        """Where `sqnr_db` is, such as `channel 4 of dimension 1 of output 0`."""
        index, output = min(enumerate(self.outputs), key=lambda each: each[1].worst_db)
        return (
            f"{output.lost_part.name} of output {index}" if output.lost_part else "the worst output"
        )

    def worst_layers(self, count: int = 3) -> list[LayerError]:
        """The layers that lose the most, worst first."""
        losing = (layer for layer in self.layers if layer.loss_db > 0)
        return sorted(losing, key=lambda layer: -layer.loss_db)[:count]

    def __str__(self) -> str:
        samples = counted(self.sample_count, "sample")
        lines = [f"{self.method}: on the host, against the float model, over {samples}"]
        lines += [f"  output {index}: {output}" for index, output in enumerate(self.outputs)]
        if self.accuracy:
            lines += [
                f"  {self.accuracy}",
                *(f"    {each}" for each in self.accuracy.worst_classes),
            ]
        lines += [
            f"  {layer.name} loses {layer.loss_db:.1f} dB, to {layer.sqnr_db:.1f} dB"
            for layer in self.worst_layers()
        ]
        return "\n".join([*lines, *(f"  Note: {each}" for each in self.caveats)])


def verify(
    program: Lowered | Saved,
    model: ModelLike,
    samples: CalibrationData,
    *,
    method: str | None = None,
    layer_samples: int = 32,
    metric: Metric | None = None,
) -> Verification:
    """Run `samples` through a method on the host and through the float `model`, and compare.

    This checks what NXP's compiler is given, not the NPU's arithmetic. `model` and `samples` take
    the forms of `export_model`'s model and of `calibration_data`, and the model is left in eval
    mode. The layers are compared on the first `layer_samples` samples; 0 saves a capture. A saved
    program has no record of its layers, so only its outputs are compared.

    Samples with labels give the accuracy. `metric(outputs, labels)` takes its place: it gets all
    samples' outputs at once, and returns a number that is higher for better ones.
    """
    check_metric(metric)
    check_data_type(samples)
    if not isinstance(layer_samples, int) or layer_samples < 0:
        raise ConfigError(f"layer_samples must be 0 or more; got {layer_samples!r}.")
    simulator = Simulator(program, method=method)
    lowered = simulator.method
    inputs, outputs = lowered.inputs, lowered.outputs
    specs = float_specs(inputs)
    reference = float_method(model, lowered.name)
    stream = LabelledStream(samples, specs, check_model(reference, specs, lowered.name))
    if isinstance(lowered, Method):
        buffers = lowered.buffers_for(reference)
    else:
        buffers = {name: buffer.clone() for name, buffer in reference.named_buffers()}
    record = record_of(lowered.program) if isinstance(lowered, Method) else Record()
    tally = Tally(specs, metric, record.calibrated_on)
    judge = Judge()
    layers: LayerComparison | None = None
    count = 0
    for count, read in enumerate(stream, start=1):
        sample = [
            tensor.contiguous(memory_format=spec.dim_order)
            for tensor, spec in zip(read.inputs, specs, strict=True)
        ]
        fed = as_fed(sample, inputs)
        with torch.no_grad():
            expected = _float_outputs(reference, buffers, sample, outputs, count - 1)
        actual = as_read(simulator(*fed), outputs)
        judge.add([each[None] for each in expected], [each[None] for each in actual])
        tally.add(read, expected, actual)
        if count <= layer_samples and isinstance(lowered, Method):
            layers = layers or LayerComparison(
                lowered, as_equalized(reference, record.factors), sample
            )
            with torch.no_grad():
                layers.add(sample, fed)
    accuracy = tally.accuracy()
    return Verification(
        lowered.name,
        count,
        judge.errors(),
        min(count, layer_samples) if layers else 0,
        layers.results() if layers else (),
        accuracy,
        tally.agreement,
        tuple(tally.caveats(accuracy, stream.problem)),
    )


def float_method(model: ModelLike, method: str) -> nn.Module:
    if isinstance(model, Mapping) and method not in model:
        raise ModelError(f"The model has no method {method!r}: it has {list(model)}.")
    (module,) = as_methods(model[method] if isinstance(model, Mapping) else model).values()
    return runnable(module)


def _float_outputs(
    model: nn.Module,
    buffers: dict[str, torch.Tensor],
    sample: Sequence[torch.Tensor],
    outputs: Sequence[TensorInfo],
    index: int,
) -> list[torch.Tensor]:
    try:
        # Clones, because the model may work in place.
        result = torch.func.functional_call(model, buffers, tuple(map(torch.clone, sample)))
    except Exception as error:
        raise ModelError(f"The float model fails on sample {index}: {error}") from error
    tensors = [each for each in flatten_outputs(result) if isinstance(each, torch.Tensor)]
    shapes, wanted = [tuple(each.shape) for each in tensors], [each.shape for each in outputs]
    if shapes != wanted:
        raise ModelError(
            f"The float model's outputs have the shapes {shapes}, but the program's have {wanted}. "
            "Pass the model that the program was exported from."
        )
    if not all(each.isfinite().all() for each in tensors):
        raise ModelError(f"The float model gives NaN or infinity for sample {index}.")
    return tensors
