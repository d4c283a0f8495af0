"""Refuses outputs that would destroy an input, become one, or belie their name."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from neutron_export.values import Reference

# Any other ending may be somebody's name for a program.
_OTHER_FORMATS = {
    *(".h", ".hpp", ".c", ".cc", ".cpp", ".inc", ".s", ".hex", ".elf", ".py", ".ipynb"),
    *(".json", ".html", ".htm", ".txt", ".md", ".toml", ".yaml", ".yml", ".csv", ".tsv"),
    *(".tflite", ".onnx", ".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".npy", ".npz"),
    *(".jpg", ".jpeg", ".png", ".bmp", ".wav", ".flac", ".zip"),
}


def output_problems(arguments: Namespace) -> Iterator[str]:
    data = list(filter(None, (arguments.calibration, arguments.verify_data)))
    data_folders, linked_files = _reach([path for path in data if path.is_dir()])
    inputs = [*data, *filter(None, [arguments.weights]), *_code_files(arguments)]
    taken = {path.resolve() for path in inputs if path.exists()} | linked_files
    files = list(filter(None, (arguments.output, arguments.etrecord, *arguments.report)))
    if arguments.dump_kernel_selection_code:
        files.append(Path("_kernel_selection.c"))
    for path in files:
        # `samefile` knows of file systems that ignore letter case.
        is_input = path.exists() and any(each.exists() and path.samefile(each) for each in inputs)
        if is_input or path.resolve() in taken:
            yield f"{path} would overwrite an input, or another output"
        if not os.access(path.resolve().parent, os.W_OK):
            yield f"the folder of {path} is not writable"
        taken.add(path.resolve())
    if arguments.intermediates_dir:
        files.append(Path(arguments.intermediates_dir, "partition.tflite"))
    for path in files:
        if _lies_in(path.resolve(), data_folders):
            yield (
                f"{path} would lie among the samples, where the next run would take it for data. "
                "Write it outside that folder"
            )
    for path in (arguments.output, arguments.output.resolve()):
        if path.suffix.lower() in _OTHER_FORMATS:
            yield (
                f"-o writes a binary ExecuTorch program, which {path} would be a wrong name for. "
                "Give it the ending .pte"
            )


def _code_files(arguments: Namespace) -> Iterator[Path]:
    for code in (arguments.model, arguments.train_fn, arguments.quantizer_fn, arguments.preprocess):
        if isinstance(code, Path):
            yield code
        elif isinstance(code, Reference):
            module = code.location.replace(".", "/")
            yield Path(code.location if code.is_file else f"{module}.py")


def _reach(roots: list[Path]) -> tuple[set[Path], set[Path]]:
    """The real folders that reading `roots` visits, and the files that links in them lead to."""
    folders: set[Path] = set()
    files: set[Path] = set()
    while roots:
        folder = roots.pop().resolve()
        if folder in folders:
            continue
        folders.add(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    roots.append(Path(entry))
                elif entry.is_symlink():
                    files.add(Path(entry).resolve())
    return folders, files


def _lies_in(path: Path, folders: set[Path]) -> bool:
    for each in (path, *path.parents):
        if each in folders:
            return True
        if each.name.startswith("."):
            return False  # Hidden files are never read.
    return False
