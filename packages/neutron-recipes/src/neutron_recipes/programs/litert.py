"""Runs one Neutron partition's TFLite model in LiteRT."""

import logging
from collections.abc import Sequence

import torch
from ai_edge_litert import interpreter as litert
from executorch.backends.nxp.nxp_backend import capture_fd_output
from executorch.exir.lowered_backend_module import LoweredBackendModule

from neutron_recipes.errors import ModelError
from neutron_recipes.graph.io import user_outputs
from neutron_recipes.toolchain.compiler import HOST_BACKEND_ID, payload_of
from neutron_recipes.toolchain.host_backend import HostPayload, partition_tag

logger = logging.getLogger(__name__)


class LiteRtPartition:
    """Takes and returns tensors in PyTorch's order of dimensions, as the delegate does."""

    def __init__(self, payload: HostPayload, tag: str, outputs: Sequence[torch.Tensor]) -> None:
        """`outputs` give the results' shapes, types and layouts."""
        self._payload = payload
        self._tag = tag
        self._traced_outputs = outputs
        # LiteRT's own integer kernels: its default delegate rounds differently on each CPU.
        kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            # LiteRT complains, past `sys.stderr`, of how ExecuTorch aligns the weights.
            with capture_fd_output() as messages:
                self._interpreter = litert.Interpreter(
                    model_content=self._payload.tflite_model, experimental_op_resolver_type=kernels
                )
                self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise ModelError(f"LiteRT cannot load partition {self._tag}: {error}") from error
        finally:
            with messages:
                messages.seek(0)
                logger.debug("LiteRT: %s", messages.read().decode(errors="replace"))
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    @classmethod
    def of(cls, delegate: LoweredBackendModule) -> "LiteRtPartition":
        program = delegate.original_module
        outputs = [node.meta["val"] for node in user_outputs(program).values()]
        # A host program's own bytes, so that what is checked is what would be saved.
        is_host = delegate.backend_id == HOST_BACKEND_ID
        payload = (
            HostPayload.from_bytes(delegate.processed_bytes) if is_host else payload_of(delegate)
        )
        return cls(payload, partition_tag(program), outputs)

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        for tensor, slot, channels_last in zip(
            inputs, self._inputs, self._payload.channels_last_inputs, strict=True
        ):
            arranged = tensor.movedim(1, -1) if channels_last else tensor
            fitted = self._fit(arranged, slot["shape"].tolist())
            self._interpreter.set_tensor(slot["index"], fitted.contiguous().numpy())
        try:
            self._interpreter.invoke()
        except RuntimeError as error:
            raise ModelError(f"LiteRT cannot run partition {self._tag}: {error}") from error
        outputs = []
        for traced, slot, channels_last in zip(
            self._traced_outputs, self._outputs, self._payload.channels_last_outputs, strict=True
        ):
            tensor = torch.as_tensor(self._interpreter.get_tensor(slot["index"]))
            arranged = tensor.movedim(-1, 1) if channels_last else tensor
            output = torch.empty_strided(traced.shape, traced.stride(), dtype=traced.dtype)
            outputs.append(output.copy_(self._fit(arranged, traced.shape)))
        return outputs

    def _fit(self, tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        # TFLite may give a scalar one dimension. Any other reshaping would hide a wrong layout.
        if list(tensor.squeeze().shape) != [size for size in shape if size != 1]:
            raise ModelError(
                f"The layout recorded for partition {self._tag} is wrong: it gives a tensor of "
                f"shape {list(tensor.shape)} where {list(shape)} is needed."
            )
        return tensor.reshape(shape)
