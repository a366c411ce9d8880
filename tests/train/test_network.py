from dataclasses import replace

import numpy as np
import pytest
import torch

from milliface.backends.native import NativeBackend
from milliface.backends.reference import ReferenceBackend
from milliface.compress.statistics import channel_statistics
from milliface.graph import Filter
from milliface.graph.checks import check
from milliface.models import open_model
from milliface.train.integer import _lanes
from milliface.train.network import Network, fixed
from milliface.train.optimiser import Optimiser, _orthogonalised, rate_at
from milliface.train.recipe import Recipe
from tests.networks import NETWORKS, float_network, integer_network
from tests.pictures import noise


def settled(graph, image):
    return Network(graph, {name: each.mean for name, each in channel_statistics(graph, [image]).items()})


def shaken(network, image, rate, steps=3):
    optimiser, batch = Optimiser(network, Recipe()), torch.tensor(image[None]).float()
    for _ in range(steps):
        sum(output.square().mean() for output in network(batch)).backward()
        optimiser.step(rate)
        network.constrain()
    return [output[0].detach().numpy() for output in network.eval()(batch)]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("fresh", [False, True])
def test_a_float_network_computes_the_graph_that_it_becomes(name, fresh):
    graph, image = float_network(name), noise(32, 40)
    network = Network(graph, None) if fresh else settled(graph, image)
    outputs = shaken(network, image, 1e-2)
    for ours, theirs in zip(outputs, ReferenceBackend(network.to_graph()).run(image), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("name", [*NETWORKS, "milli"])
def test_quantization_aware_training_is_the_native_arithmetic(name, astronaut):
    graph = open_model("milli").graphs["network"] if name == "milli" else integer_network(name)
    image = astronaut[32:224, 128:320] if name == "milli" else noise(32, 40)
    network = settled(graph, image)
    for before, after in zip(graph.nodes, network.to_graph().nodes, strict=True):
        assert not isinstance(before, Filter) or (
            (before.weight == after.weight).all() and (before.bias == after.bias).all()
        )
    outputs, trained = shaken(network, image, 2e-2), network.to_graph()
    check(trained)
    for ours, theirs, output in zip(outputs, NativeBackend(trained).run(image), graph.outputs, strict=True):
        assert np.array_equal(ours, graph.encodings[output].decode(theirs))
    pairs = [pair for pair in zip(graph.nodes, trained.nodes, strict=True) if isinstance(pair[0], Filter)]
    assert np.mean([(before.weight != after.weight).any() for before, after in pairs]) > 0.5
    for before, after in pairs:
        assert _lanes(before) is None or len(_lanes(after)) <= len(_lanes(before)), "it left the fast path"


def test_integer_gradients_follow_the_float_ones(astronaut):
    gradients = []
    for name in ("milli", "milli-float"):
        image = torch.tensor(astronaut[None, :256, 96:352]).float().requires_grad_()
        sum(output[..., 0].sigmoid().sum() for output in fixed(open_model(name).graphs["network"])(image)).backward()
        gradients.append(image.grad.ravel())
    assert torch.cosine_similarity(*gradients, dim=0) > 0.5
    assert 0.7 < gradients[0].norm() / gradients[1].norm() < 1.4


def test_leaky_slopes_and_frozen_layers_stay():
    graph, image = float_network("cascade"), noise(24, 24)
    graph = replace(graph, nodes=(replace(graph.nodes[0], slope=np.full(28, 0.1, np.float32)), *graph.nodes[1:]))
    network = settled(graph, image)
    network.freeze(("Conv2",))
    shaken(network, image, 1e-2)
    before, after = graph.producers, network.to_graph().producers
    assert (before["Conv0"].slope == after["Conv0"].slope).all() and (
        before["Conv4"].slope != after["Conv4"].slope
    ).any()
    np.testing.assert_allclose(before["Conv2"].weight, after["Conv2"].weight, rtol=1e-6)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_s_update_is_near_the_svd_s(shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(_orthogonalised(matrices) - left @ right, 2).max() < 0.35


def test_a_gradient_that_is_not_finite_changes_nothing():
    network = settled(float_network("cascade"), noise(24, 24))
    optimiser, before = Optimiser(network, Recipe()), [value.clone() for value in network.parameters()]
    optimiser.gradient[:] = 1
    optimiser.gradient[5] = torch.nan
    optimiser.step(0.1)
    assert all(map(torch.equal, before, network.parameters()))


def test_schedules():
    steady, stepped = Recipe(rate=1), Recipe(rate=1, drops=(6, 14))
    assert [rate_at(steady, *at) for at in [(2, 0, 0), (99, 0, 0.1), (99, 0, 0.6)]] == pytest.approx([0.1, 1, 0.5])
    assert [rate_at(stepped, 99, epoch, 0.9) for epoch in (5, 6, 15)] == pytest.approx([1, 0.1, 0.01])
