import numpy as np
import pytest

from crowdzoo.backends.half import read_graph
from crowdzoo.backends.onnxruntime import open_session
from crowdzoo.catalogue import find_model
from crowdzoo.export.balance import balance, links_of
from crowdzoo.export.quantize import quantize
from crowdzoo.inputs.picture import Picture


def density(graph, scene):
    return open_session(graph.SerializeToString()).run(["density"], {"image": np.asarray(scene[0])[None]})[0]


def unbalanced(name, seed):
    model, rng = read_graph(find_model(name).onnx), np.random.default_rng(seed)
    shapes, peaks = {tensor.name: tensor.dims for tensor in model.graph.initializer}, {}
    layers = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in shapes]
    for node in layers:
        outputs, inputs = shapes[node.input[1]][:2]
        peaks[node.input[0]] = np.where(rng.random(outputs if inputs == 1 else inputs) < 0.1, 1e-3, 1)
    links = list(links_of(model.graph, layers))
    assert any(len(link.makers) > 1 for link in links)
    balance(model.graph, links, peaks)
    return model


@pytest.mark.parametrize("name", ["consistent-point-small", "consistent-point-nano", "tmtb-small"])
@pytest.mark.parametrize("seed", range(2))
def test_any_gains_leave_the_float_answer(name, seed, scene):
    expected = density(read_graph(find_model(name).onnx), scene)
    np.testing.assert_allclose(density(unbalanced(name, seed), scene), expected, atol=1e-4)


def test_a_network_with_no_channels_to_balance_is_quantized(scene, monkeypatch):
    monkeypatch.setattr("crowdzoo.export.quantize.links_of", lambda graph, layers: [])
    stored = find_model("consistent-point-nano")
    expected = density(model := read_graph(stored.onnx), scene)
    quantize(model, stored.config, [(Picture(scene[0]), None)], symmetric=False)
    assert density(model, scene).sum() == pytest.approx(expected.sum(), rel=0.1)


def test_a_few_loud_channels_do_not_spoil_int8(scene):
    model = unbalanced(name := "consistent-point-nano", 0)
    expected = density(model, scene)
    quantize(model, find_model(name).config, [(Picture(scene[0]), None)], symmetric=False)
    assert np.abs(density(model, scene) - expected).sum() < 0.1 * expected.sum()
