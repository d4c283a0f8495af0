"""Peak memory of `neutron-export` on 1,000 and on 10,000 photos. Run `nox -s "bench(data)"`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

COUNTS = (1_000, 10_000)
# Equal runs differ by a few percent. Keeping the samples would double the peak.
MAX_RATIO = 1.1
MODEL = "import torch\nnet = torch.nn.Conv2d(3, 8, 4, stride=4)\n"
COMMAND = (
    "net.py:net --input-shape 1,3,96,96 --calibration photos --mean 0.45 --std 0.22 "
    "--compiler host --min-sqnr 25 -o net.pte"
)


def write_photos(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class{number % 10}" / f"{number:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize((160, 120)).save(
            path
        )


def peak_mib(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder, "photos"), count)
        Path(folder, "net.py").write_text(MODEL)
        command = [sys.executable, "-m", "neutron_export", *COMMAND.split()]
        with subprocess.Popen(command, cwd=folder) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, "the export failed"
        return usage.ru_maxrss / 1024


def main() -> None:
    few, many = map(peak_mib, COUNTS)
    print(f"Peak memory: {few:.0f} MiB at {COUNTS[0]:,} images, {many:.0f} MiB at {COUNTS[1]:,}")
    print(f"Ratio: {many / few:.3f}")
    assert many / few < MAX_RATIO, "memory grows with the data"


if __name__ == "__main__":
    main()
