"""A pretrained ResNet-18: calibrated on photographs, all on the NPU, and verified on others."""

import photographs
from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, explain, export_model, verify

LEAST_SQNR_DB = 22


def main() -> None:
    model = photographs.resnet18()
    calibration = photographs.crops(photographs.CALIBRATION, each=8)
    config = NeutronRecipeConfig(photographs.INPUT_SHAPE, calibration_data=calibration)
    session = export_model(model, NXPRecipeType.INT8_PTQ_NEUTRON, config)

    explanation = explain(session)
    verification = verify(session, model, photographs.crops(photographs.HELD_OUT, each=6))
    print(explanation.summary(), verification, sep="\n")
    if not explanation.is_all_on_npu:
        raise SystemExit("An operator has stayed on the CPU.")
    if verification.sqnr_db < LEAST_SQNR_DB:
        raise SystemExit(f"The program is below {LEAST_SQNR_DB} dB.")


if __name__ == "__main__":
    main()
