"""The command's arguments, and every check of them that needs no torch."""

import argparse
import importlib.metadata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from neutron_export import values
from neutron_export.accuracy_flags import PER_METHOD, accuracy_conflicts, add_accuracy_flags
from neutron_export.board_flags import add_board_flags, board_conflicts
from neutron_export.command import EXIT_STATUSES
from neutron_export.method_flags import StartMethod, by_method, method_problems
from neutron_export.overwriting import output_problems
from neutron_export.recipe_names import DEFAULT_PTQ, DEFAULT_QAT, RECIPES
from neutron_export.settings.file import SettingsError
from neutron_export.settings.merging import merged_arguments
from neutron_export.settings.parser import SettingsParser
from neutron_export.settings.paths import working_in

# Config field: (default, help). The flag is the field's name, after `--no-` if it is on by default.
SWITCHES = {
    "remove_quant_io_ops": (False, "make the inputs and outputs int8"),
    "use_quant_state_dict": (True, "hide the weights from the partitioner's search for no-ops"),
    "use_neutron_for_format_conversion": (True, "transpose between NCHW and NHWC on the CPU"),
    "fetch_constants_to_sram": (False, "have the NPU prefetch weights from flash"),
    "dump_kernel_selection_code": (False, "write _kernel_selection.c to the working directory"),
    "keep_old_bytes": (False, "give the old pipeline's bytes, and only warn where they are wrong"),
    "npu_rewrites": (False, "turn operators into equal ones that the NPU takes"),
    "use_profiling": (False, "compile with profiling, and write an .etrecord beside the output"),
    "equalize": (False, "even out the channels between layers, for accuracy"),
    "accuracy_guard": (True, "only warn of a loss of accuracy, and neither mend nor refuse it"),
    "correct_bias": (False, "take the mean error of each layer's weights out of its bias"),
}
# Field of DataFiles: (type, metavar, help). The flag is the field's name.
DATA_OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "mean": (values.numbers, "M", "subtract this: one value, or one for each channel, as in 1,2,3"),
    "std": (values.positive_numbers, "S", "then divide by this. Images are 0..1 before both"),
    "columns": (values.names, "A,B", "the columns of a table that the model takes, in its order"),
    "label_column": (str, "NAME", "the column of a table that holds the labels"),
    "hop": (values.count, "N", "rows or frames from one window to the next (default: its length)"),
    "arrays": (values.names, "A,B", "the arrays of a .npz or .pt file that the model takes"),
    "preprocess": (values.reference, "FILE:NAME", "a function from a file's path to its samples"),
}
# After `--method`, these are for that method alone.
_PER_METHOD = (
    *("model", "weights", "weights_key", "input_shape", "channels_last"),
    *("calibration", "verify_data", "train_fn", *DATA_OPTIONS, *PER_METHOD),
)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments' paths start from their `working_directory`."""
    parser = build_parser()
    try:
        arguments = merged_arguments(parser, argv)
        methods = by_method(arguments).values()
        if not arguments.output:
            parser.error("the following arguments are required: -o/--output")
        trains = any(each.train_fn for each in methods)
        arguments.recipe = arguments.recipe or (DEFAULT_QAT if trains else DEFAULT_PTQ)
        arguments.etrecord = None
        if arguments.use_profiling:
            arguments.etrecord = arguments.output.with_suffix(".etrecord")
        for problem in (*method_problems(arguments, _conflicts), *board_conflicts(arguments)):
            parser.error(problem)
        with working_in(arguments.working_directory):
            for problem in output_problems(arguments):
                parser.error(problem)
    # The first two come from a path that is too long, unreadable or a loop of links.
    except (OSError, RuntimeError, SettingsError) as error:
        parser.error(str(error))
    return arguments


def build_parser() -> SettingsParser:
    parser = SettingsParser(
        per_method=_PER_METHOD,
        prog="neutron-export",
        usage="%(prog)s MODEL --input-shape SHAPE --calibration PATH -o FILE [options]\n"
        "       %(prog)s --config FILE [options]",
        description="Export a PyTorch model for NXP's Neutron NPU, say what stayed on the CPU and "
        "why, and check the accuracy on the host.",
        epilog=EXIT_STATUSES,
        allow_abbrev=False,
    )
    add_general_flags(parser)
    _add_settings_file(parser)
    _add_model(parser)
    _add_quantization(parser)
    add_data_flags(parser, "reading --calibration and --verify-data")
    _add_lowering(parser)
    _add_results(parser)
    add_accuracy_flags(parser)
    add_board_flags(parser)
    return parser


def add_general_flags(parser: SettingsParser) -> None:
    version = importlib.metadata.version("neutron-recipes")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        saved=False,
        help="show torch's warnings, and tracebacks",
    )


def _add_settings_file(parser: SettingsParser) -> None:
    add = parser.add_argument_group("settings file").add_argument
    add(
        "--config",
        metavar="FILE",
        type=values.existing_file,
        saved=False,
        help="take the settings of this TOML file; flags override them",
    )
    add(
        "--unset",
        metavar="KEY",
        action="append",
        default=[],
        saved=False,
        help="ignore one key of that file; may be repeated",
    )
    add(
        "--save-config",
        metavar="FILE",
        type=values.new_file,
        saved=False,
        help="write the settings that this export used, for --config",
    )


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "model",
        metavar="MODEL",
        type=values.model,
        nargs="?",
        help="file.py:name or package.module:name of an nn.Module, a class or a factory; or a .pt2 "
        "file",
    )
    add(
        "--method",
        metavar="NAME[=MODEL]",
        action=StartMethod,
        help="export this method of MODEL, or another model under this name; may be repeated. The "
        "weights, shapes, data and --train-fn that follow it are its own",
    )
    add(
        "--weights",
        metavar="FILE",
        type=values.existing_file,
        help="a state dict or a checkpoint from torch.save, or a .safetensors file",
    )
    add("--weights-key", metavar="KEY", help="which of a checkpoint's sets of weights, such as ema")
    add(
        "--input-shape",
        metavar="SHAPE",
        type=values.input_shape,
        action="append",
        help="such as 1,3,32,32, or 1,8:int64; once for each input. A .pt2 file has its own",
    )
    add("--channels-last", action="store_true", help="give 4D inputs and weights the NHWC layout")
    add("--seed", type=int, default=0, metavar="N", help="for torch's random numbers (default: 0)")


def _add_quantization(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("quantization")
    group.add_argument(
        "--recipe",
        choices=tuple(RECIPES),
        metavar="NAME",
        help=f"{', '.join(RECIPES)} (default: the first, or the third with --train-fn)",
    )
    group.add_argument(
        "--calibration",
        metavar="PATH",
        type=values.existing_path,
        help="real samples: an image, a CSV or TSV table, a WAV or FLAC recording, a .npy, .npz, "
        ".pt or raw .bin file, or a folder of these",
    )
    group.add_argument(
        "--random-calibration",
        action="store_true",
        help="calibrate on noise, to try an export; the accuracy will be poor",
    )
    group.add_argument(
        "--train-fn",
        metavar="FILE:NAME",
        type=values.reference,
        help="for QAT: a function that trains the model that it is given, in place of calibration",
    )
    group.add_argument(
        "--quantizer-fn",
        metavar="FILE:NAME",
        type=values.reference,
        help="a function that returns a quantizer to use in place of NeutronQuantizer",
    )


def add_data_flags(parser: argparse.ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    for field, (kind, metavar, description) in DATA_OPTIONS.items():
        add(flag_of(field), type=kind, metavar=metavar, help=description)


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def _add_lowering(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("lowering").add_argument
    add("--target", default="imxrt700", metavar="CHIP", help="default: %(default)s")
    add(
        "--compiler",
        choices=("auto", "sdk", "host"),
        help="sdk for a board program, host for a host program (default: NEUTRON_COMPILER, or "
        "auto, which takes the SDK if it is installed)",
    )
    add(
        "--exclude",
        metavar="OPERATOR",
        action="append",
        help="keep an operator, such as aten::convolution, on the CPU; may be repeated",
    )
    add(
        "--cpu-kernels",
        choices=("portable", "cortex-m"),
        default="portable",
        help="cortex-m for int8 CMSIS-NN kernels on the CPU (default: %(default)s)",
    )
    add(
        "--own-kernels",
        metavar="KERNEL",
        action="append",
        help="a kernel, such as aten::sort, that your firmware adds; may be repeated",
    )
    add("--xnnpack", action="store_true", help="give XNNPACK the operators that Neutron leaves")
    add(
        "--allow-no-op-partitions",
        action="store_true",
        help="delegate partitions that compute nothing",
    )
    add("--intermediates-dir", metavar="DIR", help="keep each partition's TFLite files here")
    for field, (default, description) in SWITCHES.items():
        flag = flag_of(f"no_{field}" if default else field)
        add(flag, dest=field, action="store_false" if default else "store_true", help=description)


def _add_results(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results and checks").add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        type=values.new_file,
        help="the .pte file; written only on success",
    )
    add(
        "--report",
        metavar="FILE",
        type=values.report_file,
        action="append",
        default=[],
        help="write a .json or .html report, even if a check fails; may be repeated",
    )
    add("--explain", action="store_true", help="print every partition and CPU operator in full")
    add(
        "--require-npu",
        action="store_true",
        help="fail if the CPU does more than quantize the inputs and dequantize the outputs",
    )
    add(
        "--min-sqnr",
        metavar="DB",
        type=values.finite_number,
        help="fail if an output's SQNR against the float model is lower",
    )
    add(
        "--verify-data",
        metavar="PATH",
        type=values.existing_path,
        help="the samples to check the accuracy on (default: those of --calibration)",
    )
    add("--no-verify", action="store_true", help="do not check the accuracy")


def _conflicts(arguments: argparse.Namespace) -> Iterator[str]:
    if not arguments.model:
        yield "the following arguments are required: MODEL"
    elif isinstance(arguments.model, Path):
        if arguments.weights or arguments.channels_last:
            yield "a .pt2 file has its own weights and layout: drop --weights and --channels-last"
    elif not arguments.input_shape:
        yield "--input-shape is required, unless MODEL is a .pt2 file"
    elif arguments.channels_last and all(len(each.shape) != 4 for each in arguments.input_shape):
        yield "--channels-last needs an input with 4 dimensions"
    if not (arguments.calibration or arguments.random_calibration or arguments.train_fn):
        yield (
            "--calibration is required: int8 ranges come from real samples. To try an export "
            "without any, pass --random-calibration"
        )
    if arguments.calibration and arguments.random_calibration:
        yield "--random-calibration is not allowed with --calibration"
    if arguments.weights_key is not None and not arguments.weights:
        yield "--weights-key needs --weights"
    for field in DATA_OPTIONS:
        has_data = arguments.calibration or arguments.verify_data
        if getattr(arguments, field) is not None and not has_data:
            yield f"{flag_of(field)} says how to read --calibration or --verify-data: pass one"
    if arguments.train_fn and not RECIPES[arguments.recipe].is_qat:
        yield f"--train-fn needs a QAT recipe, not {arguments.recipe}"
    if arguments.train_fn and arguments.random_calibration:
        yield "--train-fn takes the place of calibration: drop --random-calibration"
    if arguments.xnnpack and arguments.cpu_kernels == "cortex-m":
        yield "--xnnpack is not allowed with --cpu-kernels cortex-m: it does not run on a Cortex-M"
    if arguments.require_npu and not RECIPES[arguments.recipe].delegates:
        yield f"--require-npu cannot hold for {arguments.recipe}, which delegates nothing"
    if arguments.no_verify and (arguments.min_sqnr is not None or arguments.verify_data):
        yield "--no-verify goes with neither --min-sqnr nor --verify-data"
    if arguments.min_sqnr is not None and not (arguments.calibration or arguments.verify_data):
        yield "--min-sqnr needs real samples: pass --verify-data"
    yield from accuracy_conflicts(arguments)
