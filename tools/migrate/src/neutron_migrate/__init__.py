"""Rewrites calls of ExecuTorch's NXP test pipeline to Neutron export recipes."""

__version__ = "0.2.0"
