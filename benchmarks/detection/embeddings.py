"""A linear head on text embeddings, with the last class held out as outliers (CDR, Table 8)."""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.detection.metrics import METRICS, measure
from benchmarks.table import Table
from benchmarks.train import train
from calibrate import calibrate
from export import export
from runtime import Detector
from runtime.errors import needs_extra
from runtime.system.parallel import chunked

_SCORERS = ("fused", "cdr-mahalanobis", "cdr-kde", "energy", "mahalanobis")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    parser.add_argument("texts", type=Path, help="a CSV of class, title and text, as AG News has")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")


def run(args: argparse.Namespace, folder: Path) -> Iterator[Table]:
    """Yield the tables. `folder` is for scratch files."""
    with args.texts.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if row]
    labels = np.unique([row[0] for row in rows], return_inverse=True)[1]
    vectors = _embed([" ".join(row[1:]) for row in rows], args.encoder)
    known = np.random.default_rng(0).permutation(np.flatnonzero(labels < labels.max()))
    fit, own, test = np.split(known, [len(known) * 4 // 10, len(known) * 6 // 10])
    torch.manual_seed(0)
    head = nn.Linear(vectors.shape[1], int(labels.max()))
    train(head, vectors[fit], torch.from_numpy(labels[fit]), epochs=20)
    network, inputs, table = export(head, folder / "head.onnx").path, vectors.numpy(), {}
    for scorer in _SCORERS:
        calibrate(network, (inputs[own], labels[own]), scorer=scorer)
        detector = Detector(network)
        normal, odd = (detector.detect_batch(inputs[r]) for r in (test, labels == labels.max()))
        metrics = measure(normal.score, odd.score)
        table[scorer] = {m: metrics[m] for m in METRICS} | {
            "false alarms": 100 * float(normal.is_ood.mean())
        }
    yield Table(
        f"The held-out class (the head's accuracy is {np.mean(normal.label == labels[test]):.1%})",
        table,
    )


def _embed(texts: list[str], name: str) -> Tensor:
    """The mean of the tokens' last hidden states."""
    with needs_extra("text"):
        from transformers import AutoModel, AutoTokenizer

    tokenise, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    order = np.argsort([len(text) for text in texts])  # so that batches need little padding
    parts = []
    for rows in chunked(order, 32):
        batch = tokenise(
            [texts[i] for i in rows], padding=True, truncation=True, return_tensors="pt"
        )
        mask = batch["attention_mask"][:, :, None]
        with torch.no_grad():
            parts.append((encoder(**batch).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1))
    return torch.cat(parts)[np.argsort(order)]
