"""python -m benchmarks NAME"""

import argparse
import importlib
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from runtime.cli.command import add_version_option, run_command
from runtime.system.files import check_writable, write_files

# By name: the module, and what it measures. Each module has add_arguments(parser), and
# run(args, scratch folder), which yields tables.
BENCHMARKS = {
    "demo": ("demo", "train a small DenseNet on digits and run the three commands"),
    "latency": ("speed.latency", "time per image, beside the bare classifier and ODIN"),
    "throughput": ("speed.throughput", "each command's time and memory, on small and large inputs"),
    "video": ("speed.video", "a Monitor's time and memory, and scoring 1080p H.264"),
    "scale": ("speed.scale", "fitting 1,000 classes on 25,000 latents"),
    "accuracy": ("detection.accuracy", "detection, beside pytorch-ood's detectors"),
    "false-alarms": ("detection.false_alarms", "false alarms, also under camera changes"),
    "precision": ("detection.precision", "accuracy and detection in int8 or fp16, beside fp32"),
    "teaching": ("detection.teaching", "the default with a few examples as --ood"),
    "reasons": ("detection.reasons", "how often a flagged frame gets the right reason"),
    "streams": ("streams.alarms", "the Monitor's delay and false alarms, beside k-of-n and MMD"),
    "leave-out": ("detection.leave_out", "the default on a domain that its weights have not seen"),
    "layers": ("detection.layers", "detection with fewer batch-norm layers"),
    "cdr-paper": ("detection.cdr_paper", "the ablations of the conditional density ratio"),
    "bn-paper": ("detection.bn_paper", "the batch-norm paper's tables, beside ODIN"),
    "rotation": ("detection.rotation", "the self-supervised rotation detector"),
    "embeddings": ("detection.embeddings", "a linear head on text embeddings"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="ood-bench",
        epilog="\n".join(f"  {name:<14}{text}" for name, (_, text) in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_version_option(parser)
    parser.add_argument("name", choices=BENCHMARKS, metavar="NAME", help="one of those below")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `ood-bench NAME --help`")
    args = parser.parse_args(argv)
    return run_command(lambda: _run(args.name, args.options))


def _run(name: str, options: list[str]) -> int:
    benchmark = importlib.import_module(f"benchmarks.{BENCHMARKS[name][0]}")
    parser = argparse.ArgumentParser(prog=f"ood-bench {name}", description=benchmark.__doc__)
    benchmark.add_arguments(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the tables here")
    args = parser.parse_args(options)
    for output in filter(None, map(vars(args).get, ("json", "plot", "save_members"))):
        check_writable(output)
    tables = {}
    with tempfile.TemporaryDirectory() as folder:
        for table in benchmark.run(args, Path(folder)):
            print(table, flush=True)
            tables[table.title] = table.rows
    if args.json:
        write_files({args.json: json.dumps(tables, indent=1).encode()})
    return 0


if __name__ == "__main__":
    sys.exit(main())
