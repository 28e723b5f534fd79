"""The calibration format stands apart from Python's names."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import Detector
from runtime.formats import stored as storage
from runtime.formats.onnx_metadata import read_metadata
from runtime.formats.stored import decode, encode, stored, stored_as
from tests.tools import ROOT


def test_a_class_and_its_fields_may_be_renamed_and_reordered(monkeypatch):
    monkeypatch.setattr(storage, "_KIND_OF_CLASS", {})
    monkeypatch.setattr(storage, "_CLASS_OF_KIND", {})

    @stored_as("line")
    @dataclass(frozen=True)
    class Before:
        slope: np.ndarray = stored("slope")
        offset: float = stored("offset")

    tree, arrays = encode(Before(np.arange(3), 2.5))
    monkeypatch.setattr(storage, "_CLASS_OF_KIND", {})

    @stored_as("line")
    @dataclass(frozen=True)
    class After:
        intercept: float = stored("offset")
        gradient: np.ndarray = stored("slope")

    after = decode(json.loads(json.dumps(tree)), arrays)
    assert (type(after), after.intercept, after.gradient.tolist()) == (After, 2.5, [0, 1, 2])
    with pytest.raises(ValueError, match="has the fields"):
        decode({"kind": "line", "offset": 1}, {})


def test_members_share_their_whitening_after_loading(calibrated):
    folder = ROOT / "tests/fixtures/v1"
    for detector in (Detector(calibrated), Detector(folder / "net.onnx", folder / "fused.ood.npz")):
        members = detector._calibration.scorer.members
        by_name = dict(zip(members.names, members.scorers, strict=True))
        assert by_name["class-angle"].whiten is by_name["density"].whiten


@given(st.dictionaries(st.text(), st.text(max_size=400)), st.text())
def test_metadata_is_read_as_onnx_reads_it(metadata, elsewhere):
    model = onnx.ModelProto(ir_version=8, doc_string=elsewhere, model_version=-1)
    model.graph.name = "\n\nood.target\x12\x04cuda"
    onnx.helper.set_model_props(model, metadata)
    assert read_metadata(model.SerializeToString()) == metadata
