"""Which tensors share a scale, whether that harms them, and the edits that mend it."""
