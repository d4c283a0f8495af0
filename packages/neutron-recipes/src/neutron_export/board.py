"""What both commands do for `--firmware`, `--max-ram` and `--max-flash`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

from executorch.export import ExportSession

from neutron_recipes import Check, Firmware, MemoryBudget, create_firmware
from neutron_recipes.data import CalibrationData


def memory_checks(memory: MemoryBudget, arguments: Namespace) -> Iterator[Check]:
    gates = (
        ("--max-flash", arguments.max_flash, memory.flash_bytes, "the program has {:,} bytes"),
        (
            "--max-ram",
            arguments.max_ram,
            memory.ram_bytes,
            "the pools need {:,} bytes ({caveat})",
        ),
    )
    for flag, limit, need, wording in gates:
        if limit is not None:
            detail = wording.format(need, caveat=memory.ram_caveat)
            yield Check(flag, need <= limit, f"{detail}, and {limit:,} are allowed.")


def make_firmware(
    program: ExportSession | Path,
    arguments: Namespace,
    samples: Mapping[str, CalibrationData | None],
    kernel_selection: Path | None = None,
) -> Firmware:
    return create_firmware(
        program,
        samples={name: data for name, data in samples.items() if data is not None},
        prefix=arguments.firmware_prefix,
        sample_count=arguments.golden_samples,
        tolerance=arguments.golden_tolerance,
        kernel_selection=kernel_selection,
    )
