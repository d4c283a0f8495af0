"""The boundary to NXP's SDK: finding it, doing without it, and compiling partitions."""

from neutron_recipes.sdk.discovery import import_backend

import_backend()
