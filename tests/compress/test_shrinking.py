import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

from milliface import Detector
from milliface.backends.reference import ReferenceBackend
from milliface.compress.clustering import k_means
from milliface.compress.pruning import prune_channels, prune_weights
from milliface.compress.statistics import channel_statistics, is_compressible
from milliface.graph import IMAGE
from milliface.graph.checks import check
from milliface.models import FAMILIES, model_path, open_model
from tests.networks import NETWORKS, FloatBuilder, float_network
from tests.pictures import FACE, iou, noise
from tests.scenes import scenes


def test_k_means_is_as_good_as_scipy_s():
    values = np.random.default_rng(0).laplace(size=4000)
    centres, nearest = kmeans2(values, 16, iter=100, minit="++", seed=0)
    ours = k_means(values, np.ones(4000), 16)
    assert len(set(ours)) == 16 and np.std(ours - values) <= 1.01 * np.std(centres[nearest] - values)


def test_channels_that_never_vary_go_at_no_cost():
    net = FloatBuilder()
    wide = net.conv(IMAGE, 32)
    mixed = net.conv(net.depthwise(wide, (1, 1)), 32, shortcut=wide)
    net.conv(net.concat(net.conv(wide, 16), mixed), 16, activation=None)
    graph, image = net.graph(), noise(8, 8)
    for name in (wide, mixed):
        graph.producers[name].weight[1::2], graph.producers[name].bias[::2] = 0, 5
    graph.producers["Depthwise1"].bias[::2] = 20
    pruned = prune_channels(graph, channel_statistics(graph, [image]), 0.5)
    assert (pruned.channels[wide], pruned.channels[mixed]) == (16, 16)
    np.testing.assert_allclose(ReferenceBackend(pruned).run(image)[0], ReferenceBackend(graph).run(image)[0], atol=1e-4)


@pytest.mark.parametrize("name", [*NETWORKS, *FAMILIES])
def test_any_graph_can_be_pruned(name):
    for graph in FAMILIES[name].untrained().graphs.values() if name in FAMILIES else [float_network(name)]:
        narrow = prune_channels(graph, channel_statistics(graph, []), 0.5)
        check(narrow)
        assert all(narrow.channels[output] == graph.channels[output] for output in graph.outputs)
        assert narrow.multiply_adds(64, 64) <= graph.multiply_adds(64, 64)


def test_statistics_make_pruning_gentler(astronaut):
    graph, errors = open_model("milli-float").graphs["network"], []
    for images in ([], [astronaut[256:]]):
        pruned = prune_weights(graph, channel_statistics(graph, images), 0.3)
        before, after = (ReferenceBackend(each).run(astronaut[:256])[1] for each in (graph, pruned))
        errors.append(np.std(after - before))
    assert errors[1] < errors[0]


@pytest.mark.parametrize(
    ("command", "size", "holds"),
    [
        (["prune", "--weights", 0.25], 0.85, lambda weight: (weight == 0).mean() == pytest.approx(0.25, abs=0.01)),
        (["prune", "--channels", 0.125], 0.9, lambda weight: len(weight) <= 112),
        (["cluster", "--clusters", 64], 0.4, lambda weight: len(np.unique(weight)) <= 64),
    ],
)
def test_what_was_gained_outlasts_fine_tuning(command, size, holds, cli, astronaut, tmp_path):
    scenes(tmp_path / "photos", 3, size=(320, 256), sides=(80, 150))
    tuning = "--data", tmp_path / "photos", "--steps", 3, "--size", 96, "--batch", 4, "--threads", 1
    assert cli(*command, "milli-float", "-o", tmp_path / "m", *tuning)[0] == 0
    assert (tmp_path / "m").stat().st_size < size * model_path("milli-float").stat().st_size
    graph = open_model(tmp_path / "m").graphs["network"]
    assert all(holds(node.weight) for node in graph.nodes if is_compressible(node, graph))
    assert iou(Detector(tmp_path / "m", threshold=0.3)(astronaut).boxes, FACE).max() > 0.6


def test_without_photos_it_says_what_was_not_done(cli, tmp_path):
    status, _, errors = cli("cluster", "milli-float", "-o", tmp_path / "m")
    assert status == 0 and "not fine-tuned" in errors and "32 clusters" in cli("info", tmp_path / "m")[1]
    assert "already quantized" in cli("cluster", "milli", "-o", tmp_path / "n")[2]
    assert cli("prune", "milli-float", "--weights", 50, "-o", tmp_path / "n")[0] == 2
    assert "give --data" in cli("prune", "milli-float", "--weights", 0.5, "--epochs", 2, "-o", tmp_path / "n")[2]
