"""Each family's search with its default settings, step for step as its `find` does it."""

from collections.abc import Callable

import numpy as np

from milliface.boxes import FACE
from milliface.codegen.emitter import Value
from milliface.export.c.driver import Driver, Picture, Records
from milliface.graph.model_file import Model
from milliface.models import FAMILIES, cascade, mtcnn
from milliface.models.decoding import scale_factors
from milliface.models.mtcnn_networks import SIDES
from milliface.models.single_shot import NETWORK, SingleShot

CROPS_AT_ONCE = 16


def emit_search(driver: Driver, model: Model) -> Records:
    family = FAMILIES[model.family]
    return _single_shot(driver, model, family) if issubclass(family, SingleShot) else _Cascade(driver).search()


def _single_shot(driver: Driver, model: Model, family: type[SingleShot]) -> Records:
    family.emit_decode(driver.module)
    graph, size, pictures = model.graphs[NETWORK], driver.image.size, [driver.image]
    while coarser := family.passes.coarser(pictures[-1].size):
        (address, row_bytes, (height, width)), (rows, shrunk) = pictures[-1], coarser
        read = Picture(address + rows.start * row_bytes, rows.step * row_bytes, (len(range(height)[rows]), width))
        pictures.append(driver.resized(read, shrunk))
    most = sum(driver.predictions(NETWORK, picture.size) for picture in pictures)
    strides = driver.constant(np.array([graph.strides[name] for name in graph.outputs], np.int64))
    found, total = driver.room_for(most), driver.code.value(0)
    for level, picture in enumerate(pictures):
        with driver.temporarily():
            candidates = driver.candidates(NETWORK, picture, driver.floor)
            geometry = (*scale_factors(size, picture.size), *size, *family.passes.sides(level, picture.size))
            total += driver.call("decode", *candidates, strides, level, *geometry, found + total * FACE.itemsize)
    return driver.suppress(Records(found, total), most, family.overlap, "iou", driver.room_for(most))


class _Cascade:
    """No stage makes more proposals than it is given, so two buffers serve them all, each written from the other."""

    def __init__(self, driver: Driver) -> None:
        cascade.emit_cascade(driver.module, driver.resizer)
        self.driver, self.size, self.settings = driver, driver.image.size, mtcnn.Settings()
        self.levels = mtcnn.pyramid(self.size, None, self.settings)
        self.most = sum(driver.predictions("pnet", level) for level in self.levels)
        self.buffers = [driver.room_for(self.most) for _ in range(2)]

    def search(self) -> Records:
        driver, size = self.driver, self.size
        lowest, highest = (mtcnn.floors(floor, self.settings) for floor in (-1 << 15, 1 << 15))
        first, second = map(driver.floor.clamp, lowest, highest)

        def refine(candidates: Records, proposals: Value, passed: Value) -> Value:
            return driver.call("refine", *candidates, proposals, passed)

        def as_faces(candidates: Records, proposals: Value, faces: Value) -> Value:
            return driver.call("faces", *candidates, proposals, *scale_factors(size, size), *size, faces)

        proposals = self._squares(self._suppress("pnet", self._propose(first)))
        proposals = self._squares(self._suppress("rnet", self._judge("rnet", proposals, second, refine)))
        return self._suppress("onet", self._judge("onet", proposals, driver.floor, as_faces))

    def _other(self, records: Records) -> Value:
        return self.buffers[records.address is self.buffers[0]]

    def _propose(self, floor: Value) -> Records:
        driver, (windows, kept), total = self.driver, self.buffers, self.driver.code.value(0)
        for level, seen in enumerate(self.levels):
            with driver.temporarily():
                candidates = driver.candidates("pnet", driver.resized(driver.image, seen), floor)
                count = driver.call("windows", *candidates, level, *scale_factors(self.size, seen), windows)
            total += self._suppress("scale", Records(windows, count), kept + total * FACE.itemsize).length
        return Records(kept, total)

    def _suppress(self, step: str, records: Records, kept: Value | None = None) -> Records:
        target = self._other(records) if kept is None else kept
        return self.driver.suppress(records, self.most, *mtcnn.SUPPRESSIONS[step], target)

    def _squares(self, proposals: Records) -> Records:
        moved = self._other(proposals)
        return Records(moved, self.driver.call("squares", *proposals, *self.size, moved))

    def _judge(
        self, name: str, proposals: Records, floor: Value, decode: Callable[[Records, Value, Value], Value]
    ) -> Records:
        driver, side, image = self.driver, SIDES[name], self.driver.image
        passed, total = self._other(proposals), driver.code.variable(0)
        with driver.temporarily(), driver.code.loop(0, proposals.length, CROPS_AT_ONCE) as first:
            part, count = proposals.address + first * FACE.itemsize, (proposals.length - first).min(CROPS_AT_ONCE)
            crops = driver.reserve(CROPS_AT_ONCE * 3 * side * side)
            scratch = driver.reserve(cascade.cut_scratch_bytes(self.size[1], side))
            driver.call("cut", image.address, image.row_bytes, *self.size, part, count, side, crops, scratch)
            candidates = driver.screen(name, Picture(crops, 3 * side, (side, side)), count, CROPS_AT_ONCE, floor)
            total.set(total + decode(candidates, part, passed + total * FACE.itemsize))
        return Records(passed, total.get())
