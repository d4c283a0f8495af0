"""Export a small classifier with the old one-call API.

`neutron-migrate --diff examples/old_export.py` shows the same program with recipes.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from neutron_legacy import ModelInputSpec, to_quantized_executorch_program

SHAPE = (1, 8, 16, 16)


def main(output: Path) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(8, 16, kernel_size=3, padding=1),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * 8 * 8, 8),
    )
    with TemporaryDirectory() as samples:
        # One raw float32 file for each calibration sample.
        for number in range(8):
            torch.rand(SHAPE).numpy().tofile(Path(samples, f"{number}.bin"))

        program = to_quantized_executorch_program(
            model,
            [ModelInputSpec(SHAPE)],
            dataset_dir=samples,
            remove_quant_io_ops=True,  # The sensor delivers int8 already.
        )
    output.write_bytes(program.buffer)
    print(f"Wrote {output} ({len(program.buffer)} bytes)")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "classifier.pte"))
