"""Python as text: decoding, positions, edits and layout. Knows nothing of the old API."""
