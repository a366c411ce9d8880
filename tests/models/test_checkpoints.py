import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch

from milliface.errors import ModelError, UsageError
from milliface.graph.checks import check
from milliface.models import FAMILIES, open_model
from milliface.models.checkpoints import import_model
from milliface.models.milli import Milli
from milliface.models.torch_file import read_torch_file
from tests.pictures import ASTRONAUT

both_formats = pytest.mark.parametrize("archive", [False, True])


def save(value, path, archive=True):
    torch.save(value, path, _use_new_zipfile_serialization=archive)
    return path


@both_formats
def test_reads_what_pytorch_writes(archive, tmp_path):
    whole = torch.arange(60.0).reshape(3, 4, 5)
    state = OrderedDict(
        whole=whole,
        view=whole.permute(2, 0, 1)[1:, :, 2:],
        half=whole.half(),
        count=torch.tensor(7),
        parameter=torch.nn.Parameter(whole.double()),
    )
    wrapped = {"epoch": 3, "state_dict": {f"module.{name}": tensor for name, tensor in state.items()}}
    for value in (state, wrapped):
        read = read_torch_file(save(value, tmp_path / "w.pt", archive))
        assert list(read) == list(state)
        for name, tensor in state.items():
            np.testing.assert_array_equal(read[name], tensor.detach().numpy(), strict=True)


@both_formats
def test_pickled_code_is_not_run(archive, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ModelError, match=r"io\.open, which is never run"):
        import_model(str(save({"body.weight": MakesAFile()}, tmp_path / "w.pth", archive)))
    assert not (tmp_path / "made").exists()


@both_formats
def test_a_file_cut_short_anywhere_is_refused(archive, tmp_path):
    whole = save({"weight": torch.ones(50)}, tmp_path / "w.pt", archive).read_bytes()
    for length in range(0, len(whole), 13):
        (tmp_path / "w.pt").write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"w\.pt"):
            read_torch_file(tmp_path / "w.pt")


def test_a_wrong_file_is_told_what_was_expected(cli, tmp_path):
    wider = save({"body.stage1.0.0.weight": torch.zeros(16, 3, 3, 3)}, tmp_path / "wider.pth")
    for path, cause in (
        (ASTRONAUT, "neither a PyTorch nor a safetensors file"),
        (save({"conv1.weight": torch.zeros(3)}, tmp_path / "pnet.pt"), "not those of a known network"),
        (tmp_path, "has no rnet.pt or onet.pt"),
        (wider, "has the shape (16, 3, 3, 3), not (8, 3, 3, 3)"),
    ):
        status, _, errors = cli("import", path, "-o", tmp_path / "m")
        assert (status, errors.count("\n")) == (1, 1)
        assert cause in errors and "mobilenet0.25_Final.pth" in errors and "pnet.pt, rnet.pt, onet.pt" in errors
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(("name", "family"), [("mtcnn", "mtcnn"), ("mobilenet0.25_Final.pth", "retinaface")])
def test_the_published_checkpoints_import_without_pytorch(name, family, data, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from milliface.cli import program; sys.exit(program())"
    subprocess.run([sys.executable, "-c", script, "import", data / "weights" / name, "-o", tmp_path / "m"], check=True)
    assert open_model(tmp_path / "m").family == family


@pytest.mark.parametrize(("name", "weights"), [("milli", 171_000), ("retinaface", 420_000), ("mtcnn", 492_410)])
def test_an_untrained_model_is_one_of_its_family(name, weights):
    model = FAMILIES[name].untrained()
    FAMILIES[name].check(model)
    for graph in model.graphs.values():
        check(graph)
    arrays = [node.weight for graph in model.graphs.values() for node in graph.nodes if hasattr(node, "weight")]
    assert not any(array.any() for array in arrays)
    assert sum(array.size for array in arrays) == pytest.approx(weights, rel=0.03)  # As published, with biases.


def test_milli_may_have_other_widths_and_depths():
    graph = Milli.untrained([[16], [32, 48], [64], [80] * 2], tower=2).graphs["network"]
    check(graph)
    assert [graph.channels[name] for name in ("stem", "stages.3.1", "towers.2.1")] == [16, 80, 48]
    with pytest.raises(UsageError, match="4 stages"):
        Milli.untrained([[32]])
