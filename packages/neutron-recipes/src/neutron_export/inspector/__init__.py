"""The `neutron-inspect` command."""
