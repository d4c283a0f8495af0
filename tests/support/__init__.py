"""Helpers for the tests that need torch. Importing this provides the real SDK, or its double."""

import importlib.util
import sys
from pathlib import Path

SDK_DOUBLE_DIR = Path(__file__).parent / "sdk_double"

if importlib.util.find_spec("eiq_neutron_sdk") is None:
    sys.path.append(str(SDK_DOUBLE_DIR))

HAS_REAL_SDK = not hasattr(importlib.import_module("eiq_neutron_sdk"), "IS_TEST_DOUBLE")
