"""Where in the user's model a node of a lowered graph came from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
# By name too, because a .pt2 file has the paths of the machine that saved it.
_TORCH_FILE = re.compile(r"(site|dist)-packages[/\\]torch(ao)?[/\\]")


def module_path(node: Node) -> str:
    """A path such as `features.3`. It is empty for the model's own `forward`."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def source_line(node: Node) -> str | None:
    """The innermost `file:line` outside torch, relative to the working directory if inside it."""
    for file, line in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        path = Path(file)
        is_torch = _TORCH_FILE.search(file) or path.is_relative_to(Path(torch.__file__).parent)
        if not is_torch and not file.startswith("<"):
            shown = os.path.relpath(file) if path.is_relative_to(Path.cwd()) else file
            return f"{shown}:{line}"
    return None


def captured_operator(node: Node) -> str | None:
    """The ATen operator that capture saw, before any decomposition."""
    targets = [source.target for source in _ancestors(node) if source.target.startswith("aten.")]
    return targets[-1] if targets else None


def traced_name(node: Node) -> str | None:
    """The name of the earliest ancestor, which is the same in every capture of one model."""
    names = [source.name for source in _ancestors(node)]
    return names[-1] if names else None


def _ancestors(node: Node) -> Iterator[Any]:
    sources = node.meta.get("from_node")
    while sources:
        yield sources[-1]
        sources = sources[-1].from_node
