"""Rewrites calls of ExecuTorch's NXP test pipeline to Neutron export recipes."""

__version__ = "0.1.0"
