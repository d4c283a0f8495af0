"""The passes that find a pattern in a graph and change it: repairs, and `npu_rewrites`."""
