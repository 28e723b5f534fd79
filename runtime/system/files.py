"""Where a network's files live, and how they are read and written safely."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from runtime.errors import InputError
from runtime.system.termination import cleaning_up_when_terminated

StrPath = str | os.PathLike[str]

# One ONNX file is one protobuf message, which cannot reach 2 GiB.
MAX_MODEL_BYTES = 2**31 - 1
# Training checkpoints also hold optimiser state and averaged weights.
MAX_CHECKPOINT_BYTES = 2**33


def ood_file(network: Path, kind: str) -> Path:
    """Return NAME.ood.npz, NAME.ood.onnx or NAME.ood.html, for the network NAME.onnx."""
    return network.with_suffix(f".ood.{kind}")


def check_readable(path: Path, max_bytes: int = MAX_MODEL_BYTES) -> None:
    """Refuse a file that is missing, empty, too large or only a Git LFS pointer."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file.")
    if not path.is_file():
        # A stream's address may hold a password, so it is not repeated.
        if re.match(r"\w{2,}:/", path.as_posix()):
            raise InputError("A URL stands where a file is expected. Give the network, then DATA.")
        raise InputError(f"{path} does not exist. Check the path.")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty. Copy or download it again.")
    if size > max_bytes:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB; the limit is {max_bytes / 2**30:.0f} GiB."
        )
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")


def check_writable(output: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output that would fail or destroy an input."""
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file.")
    if not output.parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist. Create it first.")
    if not os.access(output.parent, os.W_OK):
        raise InputError(f"The folder {output.parent} is read-only, so {output} cannot be written.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input and would be overwritten. Choose another name.")


@cleaning_up_when_terminated()
def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write the files under temporary names, and rename them only once all are on disk."""
    drafts = {path: path.with_name(f".{secrets.token_hex(8)}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            with draft.open("xb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
