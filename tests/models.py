"""Small models, and what forward hooks say their outputs should be."""

import numpy as np
import onnx
import torch
from torch import nn

from runtime.engine.network import Network
from runtime.scorers.derived import CHANNEL_TAPS
from tests.pictures import blotches


def scrambled(module, size=(32, 32), channels=3):
    """Give batch norms real statistics, and gammas that include zero and negative ones.

    A fresh batch norm is nearly an identity, and would hide most mistakes.
    """
    generator = torch.Generator().manual_seed(0)
    norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.3, 1.0, generator=generator)
            norm.weight[::5] *= -1
            norm.weight[1::7] = 0
            norm.bias.normal_(0, 0.3, generator=generator)
        if norms:
            images = torch.from_numpy(blotches(4, 5, max(size))[:, : size[0], : size[1], :channels])
            module.train()(images.permute(0, 3, 1, 2) / 64 - 2)
        for norm in norms:
            factors = torch.rand(2, norm.num_features, generator=generator)
            norm.running_var.mul_(0.8 + factors[0]).add_(0.01 * norm.running_var.mean())
            norm.running_mean.add_(0.2 * (factors[1] - 0.5) * norm.running_var.sqrt())
    return module.eval()


def small_net(classes=5, channels=3):
    torch.manual_seed(0)
    layers = [nn.Conv2d(channels, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU()]
    layers += [nn.Conv2d(6, 10, 3, 2, bias=False), nn.BatchNorm2d(10), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(10, classes)]
    return scrambled(nn.Sequential(*layers, *head), channels=channels)


def by_hooks(module, images, mean, std):
    """logits, latent, bn_mean and bn_std, straight from their definitions."""
    found = {"bn_mean": [], "bn_std": []}

    def see(layer, inputs):
        x = inputs[0].double()
        if isinstance(layer, nn.Linear):
            found["latent"] = x.numpy()
        elif x[0, 0].numel() > 1:
            variance = layer.running_var + layer.eps
            x = x.flatten(2)
            found["bn_mean"].append(((x.mean(2) - layer.running_mean) / variance.sqrt()).mean(1))
            found["bn_std"].append((x.var(2, correction=0) / variance).mean(1).sqrt())

    watched = [m for m in module.modules() if hasattr(m, "running_var") or isinstance(m, nn.Linear)]
    handles = [layer.register_forward_pre_hook(see) for layer in watched]
    with torch.no_grad():
        x = torch.from_numpy((images / 255 - mean) / std).float().permute(0, 3, 1, 2)
        found["logits"] = module.eval()(x).numpy()
    for handle in handles:
        handle.remove()
    return {k: np.stack(v, 1) if isinstance(v, list) else v for k, v in found.items() if len(v)}


def assert_matches_hooks(path, module, skip=()):
    network = Network(path)
    height, width, channels = network.recipe.shape
    images = blotches(7, 9, max(height, width))[:, :height, :width, :channels]
    expected = by_hooks(module, images, network.info.mean, network.info.std)
    for rows in (slice(1), slice(7)):
        outputs = network.backend.run(np.ascontiguousarray(images[rows]))
        assert set(outputs) - {*skip, *CHANNEL_TAPS, "picture"} == set(expected) - set(skip)
        for name in set(expected) - set(skip):
            np.testing.assert_allclose(
                outputs[name], expected[name][rows], 1e-3, 1e-3, err_msg=name
            )
    # Which tensors the channel taps read is test_channel_taps.py's business. In any model, a row
    # must belong to its own image.
    alone = network.backend.run(np.ascontiguousarray(images[3:4]))
    for name in set(CHANNEL_TAPS) & set(outputs):
        np.testing.assert_allclose(alone[name], outputs[name][3:4], 1e-3, 1e-3, err_msg=name)


def without_record(path):
    """A network's content, but for the record of the file and the options that it came from."""
    model = onnx.load(path)
    kept = {entry.key: entry.value for entry in model.metadata_props if entry.key != "ood.export"}
    return model.graph.SerializeToString(), kept
