"""The baselines that run the network more than once, in PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.baselines.peers import peer
from benchmarks.detection.metrics import measure
from calibrate.methods.covariance import fit_gaussians
from runtime.arrays import Array

# Appendix B.1 of the batch-norm paper.
ODIN_TEMPERATURES = (1.0, 1000.0)
ODIN_EPSILONS = (*np.linspace(0, 0.004, 21).tolist(), 0.00005, 0.0005, 0.0011)


def in_batches(score: Callable[[Tensor], Tensor], inputs: Tensor) -> Array:
    """Return the scores of any number of inputs, computed a few at a time."""
    size = max(4, 100_000 // inputs[0].numel())
    return torch.cat([score(part).detach() for part in inputs.split(size)]).numpy()


def odin(module: nn.Module, std: Sequence[float], **settings: float) -> Callable[[Tensor], Tensor]:
    """pytorch-ood's ODIN (Liang et al. 2018): forward, backward, and forward again."""
    predict: Callable[[Tensor], Tensor] = peer.ODIN(module, norm_std=list(std), **settings).predict
    return predict


def search_odin(
    module: nn.Module, std: Sequence[float], inliers: Tensor, outliers: Tensor
) -> dict[str, float]:
    """The temperature and step with the lowest FPR95. One gradient serves every step size."""
    both, results = torch.cat([inliers, outliers]), []
    for temperature in ODIN_TEMPERATURES:

        def scores(x: Tensor, temperature: float = temperature) -> Tensor:
            step = (
                peer.odin_preprocessing(module, x, eps=1, temperature=temperature, norm_std=std) - x
            )
            with torch.no_grad():
                logits = torch.stack([module(x + eps * step) for eps in ODIN_EPSILONS], dim=1)
            return -(logits.double() / temperature).softmax(dim=2).amax(dim=2)

        for eps, column in zip(ODIN_EPSILONS, in_batches(scores, both).T, strict=True):
            metrics = measure(*np.split(column, [len(inliers)]))
            results.append((metrics["FPR95"], -metrics["AUROC"], temperature, eps))
    return dict(zip(("temperature", "eps"), min(results)[2:], strict=True))


class _Reached(Exception):
    """Ends a forward pass at the layer that was wanted."""


class MultiLayerMahalanobis:
    """Lee et al. 2018, with input perturbation, which pytorch-ood's multi-layer version lacks.

    It reads the pooled input of the last batch norm at each resolution. Calling it gives
    [batch, layers], for a regression to weigh.
    """

    def __init__(
        self,
        module: nn.Module,
        std: Sequence[float],
        inputs: Tensor,
        labels: Array,
        eps: float = 0.001,
    ) -> None:
        self._module = module
        self._step = eps / torch.tensor(std, device=inputs.device).view(-1, 1, 1)
        last: dict[torch.Size, nn.Module] = {}
        norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
        with _hooked(norms, lambda layer, x: last.update({x.shape[2:]: layer})):
            module(inputs[:1])
        self._layers: list[tuple[nn.Module, Tensor, Tensor]] = []
        for layer in last.values():
            pooled = in_batches(lambda x, at=layer: self._pooled(at, x).cpu(), inputs)  # type: ignore[misc]
            gaussians = fit_gaussians(pooled, labels)
            whiten = gaussians.whitening()
            matrix = whiten(np.eye(pooled.shape[1]) + whiten.centre)
            means = torch.tensor(gaussians.means @ matrix).to(inputs)
            self._layers.append((layer, torch.tensor(matrix).to(inputs), means))

    def __call__(self, x: Tensor) -> Tensor:
        columns = []
        for layer, matrix, means in self._layers:
            tracked = x.detach().requires_grad_()
            distance = torch.cdist(self._pooled(layer, tracked) @ matrix, means).amin(dim=1)
            (gradient,) = torch.autograd.grad(distance.sum(), tracked)
            with torch.no_grad():
                moved = self._pooled(layer, x - self._step * gradient.sign())
                columns.append(torch.cdist(moved @ matrix, means).amin(dim=1) ** 2)
        return torch.stack(columns, dim=1)

    def _pooled(self, layer: nn.Module, x: Tensor) -> Tensor:
        def stop(_: nn.Module, features: Tensor) -> None:
            raise _Reached(features.mean(dim=(2, 3)))

        try:
            with _hooked([layer], stop):
                self._module(x)
        except _Reached as reached:
            pooled: Tensor = reached.args[0]
        return pooled


@contextmanager
def _hooked(
    layers: Sequence[nn.Module], see: Callable[[nn.Module, Tensor], None]
) -> Iterator[None]:
    handles = [layer.register_forward_pre_hook(lambda m, x: see(m, x[0])) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
