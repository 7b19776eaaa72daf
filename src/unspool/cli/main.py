"""Arguments, exit codes and errors of the `unspool` command."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from ..errors import UnspoolError
from ..formats.cameras import USUAL_CRF, USUAL_FPS
from . import commands
from .text import printable

FINE, FAULTS, REFUSED, INTERRUPTED = 0, 1, 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "unspool",
        description="Look at, check and convert datasets, recordings and checkpoints.",
        epilog="Exit codes: 0 if all is well, 1 if `check` finds faults, 2 if it cannot be done.",
    )
    parser.add_argument("--version", action="version", version=version("unspool"))
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("path", help="a dataset, or a folder with one below it")
    add("--json", action="store_true", help="print the result as JSON")
    add("--split", help="one that the dataset names")
    add("--partial", action="store_true", help="leave out missing and damaged episodes")
    add(
        "--end",
        choices=["terminated", "truncated"],
        default="truncated",
        help="how episodes ended, where that is not recorded",
    )
    add(
        "--final-obs",
        action=argparse.BooleanOptionalAction,
        help="RLDS: whether last steps are only observations",
    )
    add("--time-limit", type=int, metavar="STEPS", help="D4RL: where episodes are truncated")
    for option, meaning in (
        ("--allow-nan", "fields that may hold NaN"),
        ("--sparse", "arrays whose absent chunks are zeros"),
    ):
        add(option, nargs="+", default=(), metavar="NAME", help=meaning)

    listed, made = parser.add_subparsers(required=True, metavar="COMMAND"), {}
    for command in (
        commands.info,
        commands.check,
        commands.stats,
        commands.convert,
        commands.report,
    ):
        name, meaning = command.__name__, command.__doc__ or ""
        made[name] = listed.add_parser(name, parents=[shared], help=meaning, description=meaning)
        made[name].set_defaults(command=command)
    for name in ("stats", "convert"):
        made[name].add_argument("--fields", nargs="+", metavar="NAME", help="only these")
    add = made["stats"].add_argument
    add("--mode", choices=["quantile", "min_max", "mean_std"], default="quantile")
    add("--every", type=int, default=1, metavar="STEPS", help="take every so many steps")
    add = made["convert"].add_argument
    add("output", help="a new folder")
    add("--to", choices=["unspool", "lerobot", "minari"], default="unspool")
    add("--rename", nargs="+", default=(), metavar="OLD=NEW")
    add("--resize", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"))
    add("--video", action="store_true", help="store cameras as H.264; by default they lose nothing")
    add(
        "--crf",
        type=int,
        default=USUAL_CRF,
        help="the video's quality: 0 is lossless, and 51 is worst",
    )
    add("--fps", type=float, help=f"by default the dataset's own, or else {USUAL_FPS}")
    made["report"].add_argument("output", help="an HTML file")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        result: commands.Result = options.command(options)
        if options.json:
            print(json.dumps(result.data, allow_nan=False))
        else:
            _print("\n".join(map(printable, result.lines)), sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:  # its reader has seen enough; Python would complain again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FINE
    except (UnspoolError, ModuleNotFoundError, OSError) as error:
        message = re.sub(r"`(\w+)=(?:True)?`", _as_option, str(error))
        _print(f"unspool: {printable(message)}", sys.stderr)
        if options.json:
            print(json.dumps({"error": message}))
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    return FAULTS if result.has_faults else FINE


def _as_option(argument: re.Match[str]) -> str:
    return "--" + argument[1].replace("_", "-")


def _print(text: str, stream: Any) -> None:
    print(
        text.encode(stream.encoding or "utf-8", "backslashreplace").decode(
            stream.encoding or "utf-8"
        ),
        file=stream,
    )
