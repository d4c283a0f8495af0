"""Data that cannot tell the ranges. A figure measured on the same data hides this."""

import torch

from neutron_recipes.data.samples import Sample
from neutron_recipes.findings import Findings

KIND = "poor_calibration"


def warn(findings: Findings, data: str) -> None:
    if not findings.has_left(KIND):
        findings.warn(
            KIND,
            f"It is calibrated on {data}, so its accuracy will be poor, whatever is measured on "
            "that data. Pass real, varied samples as calibration_data (dataset_dir in the old "
            "functions).",
        )


class Variety:
    """Whether the samples differ from each other."""

    def __init__(self) -> None:
        self._first: Sample = ()
        self._count = 0
        self._differ = False

    def add(self, sample: Sample) -> None:
        self._count += 1
        if not self._first:
            self._first = tuple(tensor.clone() for tensor in sample)
            self._differ = any(each.dim() > 1 and (each != each[:1]).any() for each in sample)
        elif not self._differ:
            self._differ = not all(map(torch.equal, self._first, sample))

    def warn_if_poor(self, findings: Findings) -> None:
        if self._differ or not self._first:
            return
        values = torch.cat([tensor.flatten().float() for tensor in self._first])
        if (values == values[0]).all():
            warn(findings, f"samples in which every value is {float(values[0]):g}")
        else:
            warn(findings, "a single sample" if self._count == 1 else "copies of a single sample")
