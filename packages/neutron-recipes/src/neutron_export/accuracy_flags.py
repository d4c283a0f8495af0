"""The flags that measure accuracy and win it back."""

import argparse
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from neutron_export import values
from neutron_export.recipe_names import RECIPES

OBSERVERS = ("histogram", "minmax", "percentile", "mse")
# The config's fields, which have flags of the same names.
REMEDIES = ("observer", "equalize", "correct_bias", "keep_float")
# The arguments of `tune`, likewise.
TARGETS = ("max_accuracy_drop", "min_agreement", "min_sqnr")
PER_METHOD = ("keep_float", "metric", "max_accuracy_drop", "min_agreement")


def add_accuracy_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("accuracy").add_argument
    add(
        "--max-accuracy-drop",
        metavar="POINTS",
        type=not_negative,
        help="fail if int8 loses more percentage points of accuracy, or more of --metric",
    )
    add(
        "--min-agreement",
        metavar="PERCENT",
        type=percent,
        help="fail if the program picks the float model's class less often",
    )
    add(
        "--metric",
        metavar="FILE:NAME",
        type=values.reference,
        help="a function of (outputs, labels) to use in place of accuracy; higher is better",
    )
    add(
        "--tune",
        action="store_true",
        help="search for the cheapest --observer, --equalize, --correct-bias and --keep-float that "
        "meet those checks and --min-sqnr",
    )
    add("--max-seconds", metavar="S", type=not_negative, help="end that search after this time")
    add(
        "--observer",
        choices=OBSERVERS,
        default=OBSERVERS[0],
        type=str.lower,
        metavar="NAME",
        help=f"how ranges are chosen: {', '.join(OBSERVERS)} (default: the first)",
    )
    add(
        "--keep-float",
        metavar="LAYER",
        action="append",
        help="keep a module path or pattern, such as 'head.*', float on the CPU; may be repeated",
    )


def accuracy_conflicts(arguments: argparse.Namespace) -> Iterator[str]:
    given = [
        name for name in REMEDIES if getattr(arguments, name) not in (None, False, [], OBSERVERS[0])
    ]
    for name in ("max_accuracy_drop", "min_agreement", "metric"):
        if getattr(arguments, name) is not None:
            if arguments.no_verify:
                yield f"--no-verify does not go with {_flag(name)}"
            if not (arguments.calibration or arguments.verify_data):
                yield f"{_flag(name)} needs real samples: pass --verify-data"
    for name in (*given, *(["tune"] if arguments.tune else [])):
        if arguments.keep_old_bytes:
            yield f"{_flag(name)} would change the bytes that --keep-old-bytes keeps"
        if RECIPES[arguments.recipe].is_qat and name != "keep_float":
            yield f"{_flag(name)} needs a PTQ recipe, not {arguments.recipe}"
    if "observer" in given and arguments.quantizer_fn:
        yield "--observer does not go with --quantizer-fn, whose observers are kept"
    if arguments.tune:
        if all(getattr(arguments, name) is None for name in TARGETS):
            yield "--tune needs a target: --max-accuracy-drop, --min-agreement or --min-sqnr"
        if not arguments.calibration:
            yield "--tune needs real samples: pass --calibration"
        if len(arguments.methods) > 1:
            yield "--tune takes one method. Tune each by itself, and pass the flags that it prints"
    elif arguments.max_seconds is not None:
        yield "--max-seconds needs --tune"


def as_flags(options: Mapping[str, Any]) -> str:
    """For a shell."""
    words: list[str] = []
    for name, value in options.items():
        for each in value if isinstance(value, tuple) else [value]:
            words += [_flag(name)] if each is True else [_flag(name), each]
    return shlex.join(words)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def not_negative(text: str) -> float:
    if (value := values.finite_number(text.strip().removesuffix("%"))) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is below 0")
    return value


def percent(text: str) -> float:
    if (value := not_negative(text)) > 100 or 0 < value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not in percent, such as 95")
    return value
