"""Refuses outputs that would destroy an input, become one, or belie their name."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from neutron_export.board_flags import firmware_paths
from neutron_export.flags import by_method
from neutron_export.values import Reference

# Any other ending may be somebody's name for a program.
_OTHER_FORMATS = {
    *(".h", ".hpp", ".c", ".cc", ".cpp", ".inc", ".s", ".hex", ".elf", ".py", ".ipynb"),
    *(".json", ".html", ".htm", ".txt", ".md", ".toml", ".yaml", ".yml", ".csv", ".tsv"),
    *(".tflite", ".onnx", ".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".npy", ".npz"),
    *(".jpg", ".jpeg", ".png", ".bmp", ".wav", ".flac", ".zip"),
}


def output_problems(arguments: Namespace) -> Iterator[str]:
    methods = by_method(arguments).values()
    home = arguments.working_directory
    home = Path() if home.samefile(Path.cwd()) else home
    data = [path for each in methods for path in (each.calibration, each.verify_data) if path]
    inputs = [
        home / path for each in methods for path in (each.weights, *_code_files(each)) if path
    ]
    saved, read = arguments.save_config, arguments.config
    # A settings file may be brought up to date.
    if read and not (saved and saved.resolve() == read.resolve()):
        inputs.append(read)
    named = filter(None, (arguments.output, arguments.etrecord, *arguments.report, saved))
    files = [*named, *firmware_paths(arguments)]
    if arguments.dump_kernel_selection_code:
        files.append(home / "_kernel_selection.c")
    folders = filter(None, [arguments.intermediates_dir])
    scratch = [Path(home, folder, "partition.tflite") for folder in folders]
    yield from overwriting_problems(files, inputs, data, scratch)
    for path in (arguments.output, arguments.output.resolve()):
        if path.suffix.lower() in _OTHER_FORMATS:
            yield (
                f"-o writes a binary ExecuTorch program, which {path} would be a wrong name for. "
                "Give it the ending .pte"
            )


def overwriting_problems(
    files: Sequence[Path],
    inputs: Sequence[Path],
    data: Sequence[Path],
    scratch: Sequence[Path] = (),
) -> Iterator[str]:
    """`files` are to be written. `scratch` stands for files whose names are not known yet."""
    data_folders, linked_files = _reach([path for path in data if path.is_dir()])
    inputs = [*data, *inputs]
    taken = {path.resolve() for path in inputs if path.exists()} | linked_files
    for path in files:
        # `samefile` knows of file systems that ignore letter case.
        is_input = path.exists() and any(each.exists() and path.samefile(each) for each in inputs)
        if is_input or taken & {path.resolve(), *path.resolve().parents} - data_folders:
            yield f"{path} would overwrite an input, or another output"
        if not os.access(next(filter(Path.exists, path.resolve().parents)), os.W_OK):
            yield f"the folder of {path} is not writable"
        taken.add(path.resolve())
    for path in (*files, *scratch):
        if _lies_in(path.resolve(), data_folders):
            yield (
                f"{path} would lie among the samples, where the next run would take it for data. "
                "Write it outside that folder"
            )


def _code_files(arguments: Namespace) -> Iterator[Path]:
    functions = (arguments.train_fn, arguments.quantizer_fn, arguments.preprocess, arguments.metric)
    for code in (arguments.model, *functions):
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
