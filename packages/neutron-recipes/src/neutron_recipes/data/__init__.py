"""Calibration data, from whatever form people have it in to a stream of checked input tuples."""

from neutron_options.data_files import DataFiles
from neutron_recipes.data.sources import (
    CalibrationData,
    GetCalibrationInputsFn,
    LabelledSample,
    check_data_type,
    get_calibration_inputs_fn_from_dataset_dir,
    get_random_calibration_inputs,
    read_labelled_samples,
    read_prepared_samples,
    read_samples,
)
from neutron_recipes.data.summary import describe_data

__all__ = [
    "CalibrationData",
    "DataFiles",
    "GetCalibrationInputsFn",
    "LabelledSample",
    "check_data_type",
    "describe_data",
    "get_calibration_inputs_fn_from_dataset_dir",
    "get_random_calibration_inputs",
    "read_labelled_samples",
    "read_prepared_samples",
    "read_samples",
]
