"""What the four commands do alike: errors become one line and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Callable

from PIL import Image

from runtime.errors import InputError, MissingExtraError, needs_extra
from runtime.parallel import cores


def run_command(work: Callable[[], int]) -> int:
    # runtime.images applies its own pixel limit, which is above Pillow's warning level.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    # Reusing Pillow's 16 MB blocks spares large photos a quarter of their time in page faults.
    Image.core.set_blocks_max(4 * cores())  # type: ignore[attr-defined]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be valid text
    try:
        with needs_extra("all"):
            return work()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Without this Python complains while flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, MissingExtraError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
