"""What `explain` returns."""

from dataclasses import dataclass

from neutron_recipes.lowering.cpu_reasons import CpuReason
from neutron_recipes.programs.method import TensorInfo
from neutron_recipes.repairs.findings import Finding

REASON_LABELS = {
    CpuReason.NO_CONVERTER: "no Neutron converter",
    CpuReason.NOT_QUANTIZED: "not quantized",
    CpuReason.UNSUPPORTED: "unsupported parameters or shapes",
    CpuReason.EXCLUDED: "excluded by the user",
    CpuReason.NO_OP_PARTITION: "a partition of no-ops",
    CpuReason.REFUSED_PARTITION: "refused in its partition",
    CpuReason.UNKNOWN: "unknown",
}


@dataclass(frozen=True)
class Operator:
    """One operator of the lowered program.

    Attributes:
        id: `op0`, `op1` and so on, in the order of execution.
        operator: Such as `aten.addmm.default`.
        captured_as: What it was decomposed from, such as `aten.linear.default`.
        module: The path of the module that calls it; empty for the model itself.
        source: `file:line`, where known.
        arguments: Its arguments, with a type and shape for each tensor.
        shape: The shape of its first result.
        inputs: The ids of the operators and inputs (`input0`) that feed it.
    """

    id: str
    operator: str
    captured_as: str | None
    module: str
    source: str | None
    arguments: str
    shape: tuple[int, ...] | None
    inputs: tuple[str, ...]

    def __str__(self) -> str:
        module = f" in {self.module}" if self.module else ""
        return self.operator + module + (f" ({self.source})" if self.source else "")


@dataclass(frozen=True)
class CpuOperator(Operator):
    """An operator that is not on the NPU. `backend` names another delegate that has taken it."""

    reason: CpuReason
    detail: str
    backend: str | None

    def __str__(self) -> str:
        backend = f", run by {self.backend}" if self.backend else ""
        return f"{super().__str__()}{backend}: {REASON_LABELS[self.reason]}"


@dataclass(frozen=True)
class Partition:
    """One call of the NPU. `tag` is the name of its files in `intermediates_dir`."""

    tag: str
    backend: str
    operators: tuple[Operator, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    weight_bytes: int


@dataclass(frozen=True)
class Explanation:
    """What runs where in one method. `output_sources` has the id that gives each output.

    `findings` are the export's repairs and warnings.
    """

    method: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    output_sources: tuple[str | None, ...]
    partitions: tuple[Partition, ...]
    cpu_operators: tuple[CpuOperator, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def is_all_on_npu(self) -> bool:
        """Whether the CPU does nothing but quantize the inputs and dequantize the outputs."""
        return bool(self.partitions) and not self.cpu_operators

    @property
    def npu_operator_count(self) -> int:
        return sum(len(partition.operators) for partition in self.partitions)

    def summary(self) -> str:
        on_npu, partitions = self.npu_operator_count, len(self.partitions)
        return (
            f"{self.method}: {on_npu} of {counted(on_npu + len(self.cpu_operators), 'operator')} "
            f"on the NPU, in {counted(partitions, 'partition')}"
        )

    def __str__(self) -> str:
        lines = [self.summary()]
        for index, partition in enumerate(self.partitions):
            lines.append(
                f"Partition {index} ({partition.tag}), {partition.weight_bytes:,} bytes of weights"
            )
            lines += [f"  in:  {each}" for each in partition.inputs]
            lines += [f"  {each}" for each in partition.operators]
            lines += [f"  out: {each}" for each in partition.outputs]
        if self.cpu_operators:
            lines.append("On the CPU")
        for each in self.cpu_operators:
            lines += [f"  {each}", f"    {each.detail}", f"    Arguments: {each.arguments}"]
        return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
