"""ExecuTorch's standard route: the provider, and the adapter to our pipeline."""
