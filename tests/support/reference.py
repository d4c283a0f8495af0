"""The installed ExecuTorch's old pipeline, unmodified, as the reference for our bytes."""

import torch
from executorch.backends.nxp.tests import executorch_pipeline as old
from executorch.exir import ExecutorchBackendConfig

from neutron_recipes import to_model_input_spec


def old_specs(input_spec):
    return [
        old.ModelInputSpec(spec.shape, spec.dtype, spec.dim_order)
        for spec in to_model_input_spec(input_spec)
    ]


def edge_bytes(manager):
    return manager.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer


def old_pte(model, recipe_type, input_spec, **options):
    """The counterpart of `programs.pte`, with the same seed."""
    torch.manual_seed(7)
    flags = {"use_qat": recipe_type.is_qat, "delegate_to_npu": recipe_type.delegates}
    return edge_bytes(
        old.to_quantized_edge_program(model, old_specs(input_spec), **flags, **options)
    )


def sgd_steps(parameters, *shapes, steps=2):
    """A `train_fn` on random data, so that it also shows any drift of the random stream."""

    def train(prepared):
        optimizer = torch.optim.SGD(parameters or prepared.parameters(), lr=0.05)
        for _ in range(steps):
            optimizer.zero_grad()
            outputs = prepared(*(torch.randn(shape) for shape in shapes))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            sum((output - 1).square().mean() for output in outputs).backward()
            optimizer.step()

    return train
