"""From a float model to a quantized graph, by PTQ or QAT."""
