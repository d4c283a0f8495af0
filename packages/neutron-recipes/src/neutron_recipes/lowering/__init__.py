"""From a quantized graph to an edge program with its Neutron delegates."""
