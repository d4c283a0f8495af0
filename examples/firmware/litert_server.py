"""Runs one partition of a host program for litert_backend.cpp. It needs no torch.

Each request is a 32-bit length and that many bytes. The first is the partition's payload, and the
reply is its number of inputs. Then, for each call, every argument sends its sizes, its dimension
order and, if it is an input, its values. The reply is the outputs' values.
"""

import json
import struct
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def receive() -> bytes:
    length = sys.stdin.buffer.read(4)
    if not length:
        sys.exit()
    return sys.stdin.buffer.read(int.from_bytes(length, sys.byteorder))


def reply(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def receive_tensor(dtype: type, channels_last: bool) -> tuple[np.ndarray, np.ndarray]:
    """The tensor's memory, and a view of it with the dimensions in TFLite's order."""
    sizes, order, values = np.frombuffer(receive(), np.int32), list(receive()), receive()
    memory = np.empty(sizes[order], dtype)
    if values:
        memory.flat = np.frombuffer(values, dtype)
    view = memory.transpose(np.argsort(order))
    return memory, np.moveaxis(view, 1, -1) if channels_last else view


def main() -> None:
    payload = receive()
    _, _, header_size = struct.unpack_from("<8sII", payload)
    header = json.loads(payload[16 : 16 + header_size])
    interpreter = Interpreter(
        model_content=payload[16 + header_size :],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    reply(len(inputs).to_bytes(4, sys.byteorder))
    while True:
        for slot, channels_last in zip(inputs, header["channels_last_inputs"], strict=True):
            _, view = receive_tensor(slot["dtype"], channels_last)
            interpreter.set_tensor(slot["index"], view.reshape(slot["shape"]).copy())
        interpreter.invoke()
        for slot, channels_last in zip(outputs, header["channels_last_outputs"], strict=True):
            memory, view = receive_tensor(slot["dtype"], channels_last)
            view[...] = interpreter.get_tensor(slot["index"]).reshape(view.shape)
            reply(memory.tobytes())


if __name__ == "__main__":
    main()
