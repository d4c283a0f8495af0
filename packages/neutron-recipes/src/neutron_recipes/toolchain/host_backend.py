"""The backend of host programs: its delegates carry the compiler's input, a TFLite model."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

from executorch.backends.nxp.backend.data_format import DataFormat
from executorch.backends.nxp.backend.edge_program_converter import EdgeProgramToIRConverter
from executorch.backends.nxp.backend.ir.conversion_config import ConversionConfig
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from neutron_recipes.errors import ModelError
from neutron_recipes.toolchain.soundness import check_graph

_MAGIC = b"NEUTHOST"
_VERSION = 1
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the JSON header
_TFLITE_ALIGNMENT = 16


@dataclass(frozen=True)
class HostPayload:
    """One partition as a TFLite model, and which of its inputs and outputs are channels-last."""

    tflite_model: bytes
    channels_last_inputs: tuple[bool, ...]
    channels_last_outputs: tuple[bool, ...]

    @classmethod
    def from_partition(
        cls, partition: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> "HostPayload":
        """Convert with the settings of ExecuTorch's Neutron backend. May change `partition`."""
        return Conversion(partition, compile_specs).payload

    @classmethod
    def from_bytes(cls, data: bytes) -> "HostPayload":
        if len(data) < _PREFIX.size or not data.startswith(_MAGIC):
            raise ModelError("These bytes are not the payload of a Neutron host delegate.")
        _, version, header_size = _PREFIX.unpack_from(data)
        if version != _VERSION:
            raise ModelError(
                f"The host payload has version {version}, and this release reads version "
                f"{_VERSION}. Upgrade neutron-recipes."
            )
        model_start = _PREFIX.size + header_size
        header = json.loads(data[_PREFIX.size : model_start])
        return cls(
            data[model_start:],
            tuple(header["channels_last_inputs"]),
            tuple(header["channels_last_outputs"]),
        )

    def to_bytes(self) -> bytes:
        header = json.dumps(
            {
                "channels_last_inputs": self.channels_last_inputs,
                "channels_last_outputs": self.channels_last_outputs,
            }
        ).encode()
        header += b" " * (-(_PREFIX.size + len(header)) % _TFLITE_ALIGNMENT)
        return _PREFIX.pack(_MAGIC, _VERSION, len(header)) + header + self.tflite_model


class Conversion:
    """A partition as a checked TFLite model, as in the first half of `NeutronBackend`'s work."""

    def __init__(
        self,
        partition: ExportedProgram,
        compile_specs: list[CompileSpec],
        converter: Any = EdgeProgramToIRConverter,
    ) -> None:
        self.tag = partition_tag(partition)
        self.options = compile_options(compile_specs)
        option = "use_neutron_for_format_conversion"
        model, self.formats, self.debug_handles = converter().convert_program(
            partition,
            conversion_config=ConversionConfig({option: self.options[option] == "True"}),
            neutron_target_spec=NeutronTargetSpec(self.options["target"]),
        )
        self.keep_intermediate("pure", model)
        check_graph(model)
        inputs, outputs = (
            tuple(layout == DataFormat.CHANNELS_LAST for layout in self.formats[side].values())
            for side in ("inputs", "outputs")
        )
        self.payload = HostPayload(model, inputs, outputs)

    def keep_intermediate(self, kind: str, model: bytes) -> None:
        if (folder := self.options["intermediates_dir"]) != "None":
            Path(folder, f"{self.tag}_{kind}.et.tflite").write_bytes(model)


@final
class NeutronHostBackend(BackendDetails):
    """No runtime registers this id, so a board refuses to load a host program."""

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        payload = HostPayload.from_partition(edge_program, compile_specs)
        return PreprocessResult(processed_bytes=payload.to_bytes())


def compile_options(compile_specs: list[CompileSpec]) -> dict[str, str]:
    return {spec.key: spec.value.decode() for spec in compile_specs}


def partition_tag(partition: ExportedProgram) -> str:
    """The partitioner's name for a partition, which also names its intermediate files."""
    tags = (node.meta.get("delegation_tag") for node in partition.graph.nodes)
    return str(next(filter(None, tags)))
