"""What Detector is timed against, each at its best."""

import copy
import logging
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.baselines.multi_pass import MultiLayerMahalanobis, odin
from benchmarks.baselines.peers import peer
from benchmarks.speed.timing import Call, best_time
from benchmarks.subject import Subject
from runtime.arrays import Array
from runtime.engine.backend import Device, Model
from runtime.engine.cuda import CUDA, CudaSession
from runtime.engine.open_vino import openvino_core
from runtime.engine.session import Session

BARE, OPENVINO = "bare classifier", "openvino"


def plain_export(subject: Subject, images: Array) -> bytes:
    """torch.onnx.export at its defaults, which fold batch norm, at this very batch size."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            subject.require_module(), (subject.tensor(images),), verbose=False
        )
    if program is None:
        raise RuntimeError("torch.onnx.export returned no model")
    return bytes(program.model_proto.SerializeToString())


def rivals(
    subject: Subject, bare: bytes, images: Array, devices: list[str], threads: int
) -> dict[str, Call]:
    """Return the calls to time beside Detector. They start from floats, and it from bytes."""
    torch.set_num_threads(threads)
    x, std = subject.tensor(images), subject.info.std
    device = "cpu" if devices[0] == OPENVINO else devices[0]
    model, place = Model(bare), Device(device, threads)
    calls: dict[str, Call] = {}
    if OPENVINO in devices:
        core, settings = openvino_core()[0], {"INFERENCE_NUM_THREADS": threads}
        whole = core.compile_model(core.read_model(bare), "CPU", settings).create_infer_request()
        calls[f"{BARE}, OpenVINO"] = partial(whole.infer, [x.numpy()])
    module = copy.deepcopy(subject.require_module()).to(device)
    if device == "cpu":
        calls[BARE] = partial(Session(model, place).run, x.numpy())
    else:
        torch.backends.cudnn.benchmark = True
        graphed = [CudaSession(model, place, tf32=True, nhwc=nhwc) for nhwc in (False, True)]
        calls[BARE] = min((partial(each.run, x.numpy()) for each in graphed), key=best_time)
        as_provider = Device(providers=[(CUDA, {"device_id": torch.device(device).index or 0})])
        eager = CudaSession(model, as_provider, tf32=True, nhwc=False)
        calls[f"{BARE}, no CUDA graph"] = partial(eager.run, x.numpy())

    def timed(method: Callable[[Tensor], Tensor]) -> Call:
        # Copying the result back is what waits for a GPU.
        return lambda: method(x.to(device)).cpu()

    layouts = {}
    for layout in (torch.contiguous_format, torch.channels_last):
        module.to(memory_format=layout)
        layouts[layout] = best_time(timed(odin(module, std)))
    module.to(memory_format=min(layouts, key=layouts.__getitem__))
    calls["pytorch-ood energy"] = timed(torch.inference_mode()(peer.EnergyBased(module).predict))
    calls["pytorch-ood ODIN"] = timed(odin(module, std))
    if device != "cpu":
        # Without norm_std, which is copied from the host on each call and cannot be captured.
        calls["ODIN, in a CUDA graph"] = _captured(peer.ODIN(module).predict, x, device)
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
        fitted_on = torch.randn(20, *x.shape[1:], device=device)
        lee = MultiLayerMahalanobis(module, std, fitted_on, np.arange(20) % 10)
        calls["multi-layer Mahalanobis"] = timed(lee)
    return calls


def _captured(method: Callable[[Tensor], Tensor], x: Tensor, device: str) -> Call:
    buffer, graph, side = x.to(device), torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            method(buffer)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = method(buffer)

    def replay() -> Tensor:
        buffer.copy_(x)
        graph.replay()
        return result.cpu()

    return replay
