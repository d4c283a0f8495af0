"""Calibration data, from whatever form people have it in to a stream of checked input tuples."""

from neutron_recipes.data.sources import (
    CalibrationData,
    GetCalibrationInputsFn,
    check_data_type,
    get_calibration_inputs_fn_from_dataset_dir,
    get_random_calibration_inputs,
    read_prepared_samples,
    read_samples,
)

__all__ = [
    "CalibrationData",
    "GetCalibrationInputsFn",
    "check_data_type",
    "get_calibration_inputs_fn_from_dataset_dir",
    "get_random_calibration_inputs",
    "read_prepared_samples",
    "read_samples",
]
