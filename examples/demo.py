"""Train a small CNN, export it for the NPU and for the CPU, and check the result."""

import subprocess
import sys
from pathlib import Path

import torch

import digits
from neutron_legacy import to_quantized_executorch_program
from neutron_recipes import (
    NeutronRecipeConfig,
    NXPRecipeType,
    create_report,
    export_model,
    verify,
)

NPU, CPU = NXPRecipeType.INT8_PTQ_NEUTRON, NXPRecipeType.INT8_PTQ_NO_DELEGATE


def main(folder: Path) -> None:
    training, calibration, test = digits.load()
    model = digits.trained_model(training)

    config = NeutronRecipeConfig(digits.INPUT_SHAPE, calibration_data=calibration)
    npu, cpu = export_model(model, NPU, config), export_model(model, CPU, config)

    print("\n== The CPU program on ExecuTorch's runtime")
    digits.compare(
        digits.accuracy(model, test), digits.runtime_accuracy(cpu.get_pte_buffer(), test)
    )

    print("\n== What was delegated")
    verification = verify(npu, model, test)
    report = create_report(npu, NPU, config, verification=verification, title="Digits")
    print(report.methods["forward"].explanation.summary())
    for partition in report.methods["forward"].explanation.partitions:
        print(
            *(f"  {each.operator} in {each.module or 'forward'}" for each in partition.operators),
            sep="\n",
        )

    print("\n== The old call, through neutron_legacy")
    folder.mkdir(parents=True, exist_ok=True)
    samples = folder / "calibration.pt"
    torch.save(torch.stack([image for image, _ in calibration]), samples)
    old_style = to_quantized_executorch_program(model, digits.INPUT_SHAPE, dataset_dir=str(samples))
    if old_style.buffer != npu.get_pte_buffer():
        raise SystemExit("The old call gave other bytes than the recipe.")
    print("It gives the same program.")

    print("\n== Files")
    (folder / "digits_npu.pte").write_bytes(npu.get_pte_buffer())
    (folder / "digits_cpu.pte").write_bytes(cpu.get_pte_buffer())
    report.write(folder / "report.html")
    print(*sorted(folder.iterdir()), sep="\n")
    if report.compiler == "host":
        print("digits_npu.pte is a host program: without NXP's SDK it cannot run on a board.")

    print("\n== neutron-migrate --diff", flush=True)
    old_code = Path(__file__).with_name("old_export.py")
    command = [sys.executable, "-m", "neutron_migrate", "--diff", old_code.name]
    if subprocess.run(command, cwd=old_code.parent).returncode != 1:  # 1: there are changes.
        raise SystemExit("neutron-migrate did not find the old call.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
