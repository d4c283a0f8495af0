"""The errors that an option can raise. `neutron_recipes.errors` has the others."""


class NeutronError(Exception):
    """Base class of the errors that the library raises itself."""


class ConfigError(NeutronError, ValueError):
    """An option has a value that cannot work."""


class ConfigTypeError(NeutronError, TypeError):
    """An option or argument has the wrong type."""
