"""What the compiler refuses, and what it says of the rest. test_system.py runs what it makes."""

from dataclasses import replace

import numpy as np
import pytest

from milliface.errors import ModelError, UsageError
from milliface.fpga import isa
from milliface.fpga.compiler import compile_model
from milliface.fpga.compiler.layers import Lowering
from milliface.fpga.compiler.schedule import Feed, Make, schedule
from milliface.graph.model_file import Model
from milliface.models import open_model
from tests.fpga.models import single_layer, small_cascade, tamed

MILLI = open_model("milli")


def _changed(**fields):
    def extend(net, stem):
        net.conv(stem, 16, shortcut=stem if "shortcut_weight" in fields else None, activation=None, zero_point=128)
        net.nodes[-1] = replace(net.nodes[-1], **fields)
        return net.nodes[-1].name

    return extend


def _rescale(multiplier, shift):
    return np.array([[multiplier] * 16, [shift] * 16], np.int16)


@pytest.mark.parametrize(
    ("extend", "cause"),
    [
        (lambda net, stem: net.conv(stem, 16, (5, 5)), "'Conv1' exceeds the engine's 3x3"),
        (lambda net, stem: net.depthwise(stem, (1, 1)), "is depthwise, but not 3x3"),
        (lambda net, stem: net.concat(stem, stem), "is a Concat"),
        (lambda net, stem: net.pool(stem, 3, 1, False), "not a 2x2 or 3x3 pooling of stride 2"),
        (lambda net, stem: net.conv(net.upsample(stem), 16), "is upsampled"),
        (lambda net, stem: tamed(net, net.conv(stem, 16, (3, 3), shortcut=stem)), "has a shortcut"),
        (lambda net, stem: net.conv(net.conv(stem, 500), 500), r"weights need \d+ words, and the engine has 1536"),
        (lambda net, stem: net.conv(stem, 600), "too large for the engine's counter of groups"),
        (_changed(bias=np.full(16, 1 << 23, np.int32), rescale=_rescale(300, 9)), "could overflow the engine's 24-bit"),
        (_changed(bias=np.full(16, 0, np.int32), rescale=_rescale(300, 17)), "shifts its sums by over 15 bits"),
        (
            _changed(rescale=_rescale(1, 0), shortcut_weight=np.full(16, 99, np.int8)),
            "can saturate before its shortcut",
        ),
    ],
)
def test_a_layer_that_the_engine_cannot_run_is_named(extend, cause):
    with pytest.raises(ModelError, match=f"does not fit the gateware at 32x32: .*{cause}"):
        compile_model(single_layer(extend), (32, 32))


@pytest.mark.parametrize(
    ("model", "size", "cause"),
    [
        (MILLI, (480, 640), r"activations need \d+ KiB, and the engine has 128"),
        (single_layer(lambda net, stem: stem), (32, 600), "is over 128 cells wide"),
        (single_layer(lambda net, stem: net.pool(stem, 2, 2, False)), (296, 296), "needs a second pass"),
        (small_cascade(), (240, 320), "the frame store holds at most"),
        (small_cascade(), (16, 16), "its pyramid has 0 levels"),
        (open_model("milli-float"), None, "int8 models only"),
        (Model("retinaface", {}), None, "milli and mtcnn, not retinaface"),
    ],
)
def test_a_model_or_a_size_that_does_not_fit_says_why(model, size, cause):
    with pytest.raises(ModelError, match=cause):
        compile_model(model, size)


@pytest.mark.parametrize(
    "options", [{"size": (8, 320)}, {"threshold": 2}, {"capacity": 0}, {"settings": {"nms": "giou"}}], ids=str
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        compile_model(MILLI, **options)


def test_a_dead_channel_may_have_any_shift():
    zeros = np.zeros((16, 1, 1, 16), np.int8)
    vast, folded = (
        compile_model(
            single_layer(_changed(weight=zeros, bias=np.full(16, 5 << n, np.int32), rescale=_rescale(9, n))), (32, 32)
        )
        for n in (22, 0)
    )
    assert vast.boot == folded.boot


def test_no_row_of_milli_is_overwritten_before_its_last_use():
    layers = Lowering(MILLI.graphs["network"], patches=True).layers(240, 320)
    plan, owners = schedule(layers), np.full(isa.ACTIVATION_WORDS, -1)
    numbers = {row: number for number, row in enumerate(plan.addresses)}

    def words(row):
        return owners[plan.addresses[row] :][: row[0].row_words]

    for task in plan.tasks:
        made = (task.image if isinstance(task, Feed) else task.layer.target, task.row)
        if isinstance(task, Make | Feed) and task.row is not None:
            words(made)[:] = numbers[made]
        if not isinstance(task, Feed):
            needed = task.layer.rows_read(task.row) if isinstance(task, Make) else [made]
            assert all((words(row) == numbers[row]).all() for row in filter(None, needed))
    assert len(numbers) == layers[0].source.height + sum(layer.target.height for layer in layers)
