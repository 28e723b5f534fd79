"""What the four commands do alike: errors become one line and an exit status."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable

from PIL import Image

from runtime.errors import (
    InputError,
    InternalError,
    MissingExtraError,
    extra_for_tools,
    needs_extra,
)
from runtime.formats.migrations import FORMAT_VERSION
from runtime.system.cores import cores
from runtime.system.termination import cleaning_up_when_terminated
from runtime.version import VERSION

# Exit statuses as a shell reports them: 128 and the signal's number.
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def run_command(work: Callable[[], int]) -> int:
    """Run a command's work, and return its exit status."""
    # Decoding applies its own pixel limit, which is above Pillow's warning level.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", ".*EXIF", module="PIL")  # such photos are read all the same
    # Reusing Pillow's memory spares large photos a third of their time in page faults. Blocks are
    # small, because a reused one is reallocated when its size differs.
    Image.core.set_block_size(2**20)  # type: ignore[attr-defined]
    Image.core.set_blocks_max(64 * cores())  # type: ignore[attr-defined]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8, whatever the locale. File names need not be valid text.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        with cleaning_up_when_terminated(), needs_extra(extra_for_tools()):
            return work()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Without this Python complains while flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    except (InputError, MissingExtraError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except InternalError as error:
        if os.environ.get("OODGATE_DEBUG"):
            raise
        print(f"error: {error} Set OODGATE_DEBUG=1 to see the traceback.", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: Memory ran out. Free some, or raise the memory limit.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def add_version_option(parser: argparse.ArgumentParser) -> None:
    """Add --version, which names the release and the newest file format that it reads."""
    text = f"oodgate {VERSION}, file format {FORMAT_VERSION}"
    parser.add_argument("--version", action="version", version=text)
