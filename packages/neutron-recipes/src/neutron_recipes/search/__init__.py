"""The one search for a quantization that is accurate enough, for the guard and for `tune`."""
