"""Detection heads: convolutions whose predictions are listed as candidates if their logit reaches the floor."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from milliface.backends.base import CANDIDATE, PREDICTION_SIZE
from milliface.backends.native.convolution import ConvKernel
from milliface.backends.native.finish import padded
from milliface.backends.native.kernel import Kernel, Row
from milliface.codegen.emitter import I8, I16, I32, I64, Record, Value, offset_of, vector
from milliface.graph import Conv, Window

PREDICTION_BYTES = 2 * PREDICTION_SIZE


@dataclass(frozen=True)
class HeadKernel(Kernel):
    conv: ConvKernel
    output: int
    per_cell: int

    @property
    def gates(self) -> int:
        """Few cells hold a face, so the usual head works out the logits first and the rest only where one passes."""
        conv = self.conv
        usual = conv.window == Window() and self.per_cell <= 2 and not conv.split and not conv.finish.sloped
        return self.per_cell if usual else 0

    @property
    def gate(self) -> Record:
        scalars = [(name, "i8") for name in ("bias", "multiplier", "shift")]
        return np.dtype([("weights", "i1", self.conv.source_pitch), *scalars, ("unused", "i1", 40)])

    def pack(self, node: Conv) -> bytes:
        assert node.rescale is not None
        gates = []
        for channel in range(0, self.gates * PREDICTION_SIZE, PREDICTION_SIZE):
            weights = padded(node.weight[channel, 0, 0], self.conv.source_pitch)
            bias = int(node.bias[channel]) + self.isa.offset * int(weights.sum())
            gates.append((weights, bias, *node.rescale[:, channel], 0))
        return np.array(gates, self.gate).tobytes() + self.conv.pack(node)

    def emit(self, row: Row) -> None:
        code, floor = row.code, row.job["floor"]
        whole = replace(row, parameters=row.parameters + self.gates * self.gate.itemsize)
        if not self.gates:
            self.conv.emit(whole)
        with code.loop(row.start, row.stop) as x:
            logits = [self._logit(row, x, index) for index in range(self.gates)]
            with code.when(reduce(Value.max, logits) >= floor) if logits else nullcontext():
                if logits:
                    self.conv.emit(replace(whole, start=x, stop=x + 1), one_pixel=True)
                with code.loop(0, self.per_cell) as index:
                    prediction = row.target + x * 2 * self.conv.pitch + index * PREDICTION_BYTES
                    with code.when(prediction.load(I16).cast(I64) >= floor):
                        self._list(row, x * self.per_cell + index, prediction)

    def _logit(self, row: Row, x: Value, index: int) -> Value:
        pitch, gate = self.conv.source_pitch, row.parameters.record(self.gate, index)
        width = max(size for size in (16, 32, 64) if size <= self.isa.width and pitch % size == 0)
        kind, sums = vector(I8, width), row.code.constant(0, vector(I32, width // 4))
        for at in range(0, pitch, width):
            sums = self.isa.dot(sums, [(row.sources[0].load(kind, x * pitch + at), gate.address.load(kind, at))])
        total = row.code.intrinsic(f"vector.reduce.add.v{sums.lanes}i32", I32, sums).cast(I64) + gate["bias"]
        return ((total >> gate["shift"]).clamp(-32768, 32767) * gate["multiplier"] + (1 << 14)) >> 15

    def _list(self, row: Row, column: Value, prediction: Value) -> None:
        index = row.job.at("found").atomic_add(1)
        with row.code.when(index < row.job["capacity"]):
            entry = row.job["candidates"].record(CANDIDATE, index)
            entry["output"], entry["row"], entry["column"] = self.output, row.y, column
            entry.address.store(prediction.load(vector(I8, PREDICTION_BYTES)), offset_of(CANDIDATE, "values"))
