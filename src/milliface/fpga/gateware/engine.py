"""The convolution engine: one fixed pipeline from memory, through the array, and back to memory."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import stream, wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware import column, requantizer
from milliface.fpga.gateware.hits import Hits
from milliface.fpga.gateware.memories import LOADED, READ, SIDE, Activations, Weights
from milliface.fpga.gateware.parts import Wire, delayed, lingering, register
from milliface.fpga.gateware.primitives import local
from milliface.fpga.gateware.walker import Walker
from milliface.fpga.isa import Busy

# Where a step is, in cycles after it leaves the walker.
_READ = 2
_FRESH = 1 + Activations.LATENCY
_OPERANDS = _FRESH + 2
_POOLED = _FRESH + 4
_MADE = _OPERANDS + column.LATENCY + requantizer.LATENCY
assert (_MADE + 2 - _READ, _POOLED + 3 - _READ) == (isa.RESULT_DELAY, isa.POOL_DELAY)

SAMPLE_LATENCY = _FRESH + 1
_NOTICE = 3


class Engine(wiring.Component):
    """Runs the commands that the sequencer writes, and lends its memory to others in the cycles that it leaves free.

    A dense step multiplies 8 channels of 2 pixels into 16 channels. A channelwise step multiplies, for each of 16
    channels and 2 pixels, one row of a 3x3 window: the two pixels that it read, and the two of three steps before.

    Ports:
        will_read: No sample may be asked for three cycles from now.
        sampling, sample_address: Read one quad. `sample` has it `SAMPLE_LATENCY` cycles later.
        side: Pixels to store. `room` is its `ready`, three cycles early.
        busy: The engine's `Busy` flags.
        hit, prediction: See `Hits`.
    """

    bus: In(isa.BUS)
    loaded: In(LOADED)
    will_read: Out(1)
    sampling: In(1)
    sample_address: In(15)
    sample: Out(24)
    side: In(stream.Signature(SIDE))
    room: Out(1)
    busy: Out(len(Busy))
    hit: Out(13)
    prediction: Out(ArrayLayout(signed(16), isa.LANES))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.walker = walker = Walker()
        m.submodules.activations = memory = Activations()
        m.submodules.hits = hits = Hits()
        steps = [walker.step]
        while len(steps) < _MADE:
            steps.append(delayed(m, steps[-1]))

        read, step = register(READ), walker.step
        others = Mux(self.sampling, self.sample_address[2:], hits.address)
        m.d.sync += read.address.eq(Mux(step.reads, step.address, others)), read.fill.eq(step.fill)
        m.d.sync += read.twice.eq(step.reads & step.twice), read.padded.eq(Mux(step.reads, step.padded, 0))
        quad = memory.words[0].as_value().word_select(delayed(m, self.sample_address[:2], _FRESH), 32)
        m.d.comb += memory.read.eq(read), self.sample.eq(delayed(m, quad[:24])), self.will_read.eq(walker.will_read)

        history = [memory.words]
        while len(history) < 2 + isa.WINDOW:
            history.append(delayed(m, history[-1]))
        window = [*history[-1], *history[1]]
        values = self._convolve(m, platform, steps, history, window)
        made, target = self._store(m, platform, steps, memory, values, _pool(m, steps, window, history[2][1]))

        flags = {
            Busy.QUEUE: walker.queued,
            Busy.ENGINE: walker.working | lingering(m, walker.working, _MADE + 8),
            Busy.HEAD: walker.on_head | lingering(m, walker.on_head, _MADE + 14),
            Busy.HITS: hits.waiting,
            Busy.HIT: hits.fetching,
        }
        m.d.comb += [self.busy[flag.bit_length() - 1].eq(value) for flag, value in flags.items()]
        m.d.comb += walker.bus.eq(self.bus), hits.bus.eq(self.bus), hits.words.eq(memory.words)
        m.d.comb += hits.made.eq(made), hits.target.eq(target), hits.logit.eq(values[0])
        m.d.comb += hits.free.eq(~step.reads & ~self.sampling)
        m.d.comb += self.hit.eq(hits.address), self.prediction.eq(hits.prediction)
        return m

    def _convolve(
        self, m: Module, platform: Any, steps: list[Wire], history: list[Wire], window: list[Wire]
    ) -> list[Wire]:
        m.submodules.weights = weights = Weights()
        m.d.comb += weights.loaded.eq(self.loaded), weights.address.eq(steps[_OPERANDS - 1 - Weights.LATENCY].weights)
        group, early, shared = delayed(m, weights.group), steps[_FRESH - 1], []
        for row in range(isa.ROWS):
            upper, unused = local(m, platform, Cat(early.upper, early.channelwise))
            pixels = Cat(Mux(upper, history[1][lane][isa.ROWS + row], history[0][lane][row]) for lane in (0, 1))
            shared.append(delayed(m, Mux(unused, 0, pixels)))
        late: dict[int, Wire] = {}
        step, values = steps[_OPERANDS], []
        for index in range(isa.LANES):
            m.submodules[f"column{index}"] = sums = column.Column()
            m.submodules[f"requantizer{index}"] = finish = requantizer.Requantizer()
            channelwise = local(m, platform, steps[_FRESH].channelwise)
            word, own, edge = weights.columns[index], delayed(m, weights.columns[index]), 8 * isa.WINDOW
            for row in range(isa.ROWS):
                if row < isa.WINDOW:
                    taps = Cat(window[row][index], window[row + 1][index])
                    late[row] = delayed(m, Mux(channelwise, taps, shared[row]))
                elif index % 2 == 0:  # One register cannot reach every column's logic in a cycle.
                    late[row] = local(m, platform, shared[row])
                m.d.comb += sums.pixels[row].eq(late[row])
            # The wide row's top bits lie where the next row's weights would: that row's pixels are zero.
            top = Mux(channelwise, word[edge : isa.NARROW_BITS], word[edge - 1].replicate(isa.NARROW_BITS - edge))
            m.d.comb += [
                sums.weights.eq(Cat(own[:edge], delayed(m, top), own[edge:])),
                sums.clear.eq(step.clear),
                sums.last.eq(step.writes),
                finish.opening.eq(steps[_OPERANDS - 1].opening),
                finish.channel.eq(own),
                finish.group.eq(group),
                finish.total.eq(sums.total),
            ]
            values.append(finish.value)
        return values

    def _store(
        self, m: Module, platform: Any, steps: list[Wire], memory: Activations, values: list[Wire], pooled: Wire
    ) -> tuple[Wire, Wire]:
        """Sums have the write port first, then maxima, then `side`. Returns when and where a head's cell is written."""
        step, pool = steps[_MADE - 2 - _NOTICE], steps[_POOLED - 1 - _NOTICE]
        first, second = step.writes & ~step.pool, delayed(m, step.writes & ~step.pool & step.both)
        wide, early_target = delayed(m, step.wide), register(13)
        m.d.sync += early_target.eq(Mux(second, early_target + Mux(wide, 2, 1), step.target))
        coming, pooling, heading = (
            delayed(m, each, 1 + _NOTICE)
            for each in (first | second, pool.writes & pool.pool, first & step.wide | second & wide)
        )
        m.d.comb += self.room.eq(delayed(m, ~(first | second | pool.writes & pool.pool)))
        m.d.comb += self.side.ready.eq(delayed(m, self.room, _NOTICE))

        side, given = register(SIDE), self.side.payload
        m.d.sync += [
            side.address.eq(Mux(pooling, steps[_POOLED].target, given.address)),
            side.quads.eq(Mux(pooling, 15, Mux(self.side.valid & self.side.ready, given.quads, 0))),
            side.data.eq(Mux(pooling, pooled, given.data)),
        ]
        made, head, target = delayed(m, coming), delayed(m, heading), delayed(m, early_target, 1 + _NOTICE)
        address, quads = Mux(made, target, side.address), Mux(made, 15, side.quads)
        m.d.comb += memory.write_row.eq(address[1:])
        m.d.comb += memory.write_quads.eq(Mux(head, 255, Mux(address[0], Cat(Const(0, 4), quads), quads)))
        for n in range(4):
            summed, whole = local(m, platform, Cat(coming, heading))
            quad = Mux(summed, Cat(value[:8] for value in values).word_select(n, 32), side.data[n])
            m.d.comb += [
                memory.write_data[at].eq(Mux(whole, Cat(values).word_select(at, 32), quad)) for at in (n, 4 + n)
            ]
        return head, target


def _pool(m: Module, steps: list[Wire], window: list[Wire], late_third: Wire) -> Wire:
    """Each channel's maximum over the window's last three columns, and over the steps of a pair."""
    small, first, maxima = steps[_POOLED - 2].small_pool, steps[_POOLED].clear, []
    for left, middle, right in zip(window[1], window[2], late_third, strict=True):
        two = delayed(m, Mux(left > middle, left, middle))
        three, most = delayed(m, Mux(~small & (right > two), right, two)), register(8, "most")
        with m.If(first | (three > most)):
            m.d.sync += most.eq(three)
        maxima.append(most)
    return Cat(maxima)
