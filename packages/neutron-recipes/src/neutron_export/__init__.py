"""The `neutron-export` command.

It is a package of its own because importing `neutron_recipes` imports torch, which takes seconds
that `--help` and a usage error should not.
"""
