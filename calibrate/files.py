"""Open the network, and refuse outputs that cannot be written, before any work is done."""

from pathlib import Path

from calibrate.features.data_sets import as_list, paths_among
from calibrate.options import Options
from runtime.engine.backend import Device
from runtime.engine.network import Network
from runtime.errors import InputError
from runtime.inputs.data import Data
from runtime.system.files import StrPath, check_writable, ood_file


def open_network(path: StrPath, options: Options) -> Network:
    """Open NAME.onnx with one thread, since each core runs images of its own."""
    network = Network(path, Device(options.device, threads=1))
    if network.standalone:
        raise InputError(
            f"{path} is a standalone detector. Calibrate or check its network, NAME.onnx."
        )
    return network


def check_outputs(network: Path, data: Data | None, options: Options) -> None:
    """Without `data`, the calibration is only checked, and its three files are not written."""
    lists = (options.ood, options.accept, options.check_ood)
    inputs = paths_among([network, data, options.check, *(x for s in lists for x in as_list(s))])
    if data is not None:
        for kind in ("npz", "onnx", "html"):
            check_writable(ood_file(network, kind), inputs)
    if options.json is None:
        return
    if options.check is None and not as_list(options.check_ood):
        raise InputError("--json writes what --check and --check-ood measure. Give one of them.")
    if Path(options.json).suffix.lower() != ".json":
        raise InputError(f"--json takes a file whose name ends in .json, not {options.json}.")
    check_writable(Path(options.json), inputs)
