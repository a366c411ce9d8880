import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from milliface import Detector, ImageError, ModelError
from milliface.backends.native import NativeBackend
from milliface.backends.reference import ReferenceBackend
from milliface.graph import model_file
from milliface.graph.model_file import Model, load_model, read_safetensors, save_model
from milliface.graph.packing import pack, unpack
from milliface.models import model_path
from tests.networks import NETWORKS, float_network, integer_network
from tests.pictures import noise

STORED = Path(__file__).parent / "version1.safetensors"
"""Written once, in format 1, with every operator. It must open and give these outputs for ever."""


def forged(source, target, change):
    """A changed copy with a right checksum, as someone who means harm would make it."""
    tensors, metadata = read_safetensors(source)
    header = json.loads(metadata["milliface"])
    del header["sha256"]
    change(header, tensors)
    header["sha256"] = model_file._checksum(header, tensors)
    safetensors.numpy.save_file(tensors, target, {"milliface": json.dumps(header)})
    return target


@pytest.mark.parametrize("make", [float_network, integer_network])
def test_graphs_survive_a_round_trip(make, tmp_path):
    model = Model("any", {name: make(name) for name in NETWORKS}, {"note": "é"})
    save_model(model, tmp_path / "model")
    loaded, image = load_model(tmp_path / "model"), noise(30, 30)
    assert (loaded.family, loaded.provenance) == ("any", {"note": "é"})
    for name, graph in model.graphs.items():
        before, after = ReferenceBackend(graph).run(image), ReferenceBackend(loaded.graphs[name]).run(image)
        assert all(map(np.array_equal, before, after))


def test_format_1_still_opens():
    model = load_model(STORED)
    image = (np.arange(24 * 24 * 3) ** 2 % 251).astype(np.uint8).reshape(24, 24, 3)
    sums = {name: [int(o.sum()) for o in NativeBackend(graph).run(image)] for name, graph in model.graphs.items()}
    assert sums == json.loads(model.provenance["output sums"])


def test_format_2_still_opens():
    """It has each kind of packed tensor, and like the other is never to be written again."""
    model = load_model(STORED.with_name("version2.safetensors"))
    sums = [float(np.abs(node.weight).sum(dtype=float)) for node in model.graphs["network"].nodes]
    assert sums == pytest.approx(json.loads(model.provenance["weight sums"]), rel=1e-12)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b[:-999] + bytes([b[-999] ^ 1]) + b[-998:],
        lambda b: b.replace(b'\\"stride\\": 4', b'\\"stride\\": 2'),
        lambda b: b"\xff" * 8 + b[8:],
        lambda b: pickle.dumps({"weights": [1, 2]}),
    ],
)
def test_damaged_files_are_refused(spoil, tmp_path):
    (tmp_path / "m").write_bytes(spoil(model_path("milli").read_bytes()))
    with pytest.raises(ModelError, match="damaged"):
        Detector(tmp_path / "m")


def node(index, **fields):
    return lambda header, _: header["graphs"]["network"]["nodes"][index].update(fields)


def tensor(name, change):
    return lambda _, tensors: tensors.update({f"network/{name}": change(tensors[f"network/{name}"])})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=3), "upgrade milliface"),
        (lambda header, _: header.update(family="other"), "family"),
        (lambda header, _: header["graphs"]["network"].update(outputs=["stem"]), "no output"),
        (lambda header, _: header["graphs"]["network"].update(size_multiple=10**9), "size multiple"),
        (node(0, op="os.system"), "malformed"),
        (node(0, stride=0), "stride"),
        (node(0, stride="4; ret"), "stride"),
        (node(1, padding=[1, -9, 1, 1]), "padding"),
        (node(1, padding=[1, 10**9, 1, 1]), "padding"),
        (node(1, inputs=["heads.0"]), "no earlier layer"),
        (node(4, inputs=["stages.1.0.dw", "stem"]), "different strides"),
        (tensor("stem/weight", lambda w: w[:, :, :, :2].copy()), "do not fit"),
        (tensor("stem/weight", lambda w: w.astype(np.float32)), "int8"),
        (tensor("stem/bias", lambda b: b[:-1]), "bias"),
        (tensor("stem/bias", lambda b: np.full_like(b, 2**31 - 1)), "overflow"),
        (tensor("stem/rescale", lambda r: np.full_like(r, 40)), "shift"),
        (tensor("heads.0/scale", lambda s: s * np.nan), "encoding"),
    ],
)
def test_hostile_files_are_refused(change, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        Detector(forged(model_path("milli"), tmp_path / "m", change))


def places(value):
    for key, child in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


VALUES = [
    -1,
    0,
    1,
    2,
    3,
    255,
    2**40,
    1.0,
    True,
    None,
    "image",
    "Conv0",
    "Add",
    [],
    [1],
    ["Conv0", "Conv0"],
    {},
]


@settings(max_examples=150)
@given(place=st.integers(0, 10**4), value=st.sampled_from(VALUES))
def test_any_changed_field_is_refused_or_runs_right(place, value, tmp_path):
    def change(header, _):
        options = list(places(header["graphs"]))
        parent, key = options[place % len(options)]
        parent[key] = copy.deepcopy(value)

    try:
        graphs, image = load_model(forged(STORED, tmp_path / "m", change)).graphs.values(), noise(26, 29)
        pairs = [(NativeBackend(graph).run(image), ReferenceBackend(graph).run(image)) for graph in graphs]
    except (ModelError, ImageError):
        return
    assert all(all(map(np.array_equal, *pair)) for pair in pairs)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 3, 16, 17, 256, 5000]), st.sampled_from([0, 0.5, 1]), st.booleans())
def test_packing_loses_nothing_and_never_grows(seed, values, zeros, half):
    random = np.random.default_rng(seed)
    tensor = random.choice(random.normal(size=values), (37, 1, 3, 11)) * (random.random((37, 1, 3, 11)) >= zeros)
    tensor = tensor.astype(np.float16 if half else np.float32).astype(np.float32)
    parts = pack(tensor)
    assert np.array_equal(unpack(parts, list(tensor.shape)), tensor)
    assert sum(part.nbytes for part in parts.values()) <= tensor.nbytes / (2 if half else 1)
