"""The files that put a program into firmware, and test it there."""

from neutron_recipes.outputs.firmware.folder import Firmware, create_firmware, write_firmware

__all__ = ["Firmware", "create_firmware", "write_firmware"]
