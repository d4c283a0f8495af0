"""The `neutron-export` and `neutron-inspect` commands.

They are a package of their own because importing `neutron_recipes` imports torch, which takes
seconds that `--help` and a usage error should not.
"""
