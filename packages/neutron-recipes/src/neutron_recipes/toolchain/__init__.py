"""The boundary to NXP's SDK: finding it, doing without it, and compiling partitions."""

from neutron_recipes.toolchain.discovery import import_backend

import_backend()
