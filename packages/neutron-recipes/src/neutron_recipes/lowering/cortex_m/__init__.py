"""`cpu_kernels="cortex-m"`: int8 CMSIS-NN kernels for what stays on the CPU.

ExecuTorch's own passes expect its Cortex-M quantizer, and one layout for a whole program. Here each
operator is judged by itself, and gets the layout that its kernel reads.
"""
