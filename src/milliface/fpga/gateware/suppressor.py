"""The table of candidates, and greedy suppression over it, as `milliface.boxes.suppress` specifies."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import Wire, delayed, held, port_register, register
from milliface.fpga.gateware.primitives import RAM_LATENCY, Ram, attach_ram, multiplied, widely_multiplied
from milliface.fpga.isa import Port

BOX = ArrayLayout(signed(18), 4)

# Cycles after a slot's address.
_AREA, _HIDDEN = 10, 18


class Suppressor(wiring.Component):
    """`Port.STORE` puts the box and the rank that were last written in a slot. `Port.SWEEP` reads a slot a cycle.

    A sweep finds the best candidate with its tag, or the `worst`. With `suppress`, it first removes the one that the
    last sweep found, and all that this overlaps by more than `overlap` 256ths of their union, or of the `smaller`.
    So each face that is kept costs one sweep, and nothing is ever sorted.

    Ports:
        slot, rank, box: What the sweep found, once `busy` has fallen. `slot` is negative if there was nothing.
    """

    bus: In(isa.BUS)
    busy: Out(1)
    slot: Out(signed(10))
    rank: Out(isa.RANK)
    box: Out(BOX)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        sweep, asked = port_register(m, self.bus, Port.SWEEP, isa.SWEEP), self.bus.strobes[Port.SWEEP]
        stored = delayed(m, self.bus.strobes[Port.STORE])
        place, rank = port_register(m, self.bus, Port.STORE, 9), port_register(m, self.bus, Port.RANK, isa.WORD)
        corners = Cat(port_register(m, self.bus, port, 18) for port in range(Port.LEFT, Port.BOTTOM + 1))

        begins, reading, address = delayed(m, asked), Signal(), register(9)
        left, best_slot, found = register(signed(11)), register(9), register(1)
        m.d.sync += reading.eq(begins | reading & ~left[-1]), left.eq(Mux(begins, sweep.count - 1, left - 1))
        m.d.sync += address.eq(Mux(begins, 0, Mux(reading, address + 1, best_slot)))
        words = attach_ram(m, "boxes", Ram(BOX.size, isa.TABLE_SLOTS), address, stored, place, corners)
        box, kept_area = delayed(m, BOX(words)), register(2 * isa.SIDE_BITS)
        area, hidden = _overlaps(m, box, self.box, kept_area, sweep)

        early = delayed(m, address, _HIDDEN - 2 - RAM_LATENCY)
        slot, removes, removed = delayed(m, early, 1 + RAM_LATENCY), Signal(reset_less=True), register(9)
        write = (stored | removes, Mux(stored, place, removed), Mux(stored, rank, 0))
        entry = delayed(m, isa.RANK(attach_ram(m, "ranks", Ram(isa.WORD, isa.TABLE_SLOTS), early, *write)))
        eligible = delayed(m, delayed(m, reading & ~left[-1], _HIDDEN - 1) & (entry.tag == sweep.tag))
        gone = sweep.suppress & (hidden | delayed(m, slot == self.slot[:9]))
        m.d.sync += removes.eq(eligible & gone), removed.eq(delayed(m, slot))

        # Flipped like this, the rank that is wanted is the greatest unsigned number.
        skipped = len(entry.tag)
        bits = isa.WORD - skipped
        flip = Cat(sweep.worst.replicate(bits - 1), ~sweep.worst)
        key, best = delayed(m, entry.as_value()[skipped:] ^ flip, 2), register(bits)
        alive = delayed(m, eligible & ~gone)
        with m.If(begins):
            m.d.sync += best.eq(0), found.eq(0)
        with m.Elif(alive & (key >= best)):
            m.d.sync += best.eq(key), best_slot.eq(removed), found.eq(1)

        ends = delayed(m, reading & left[-1], _HIDDEN + _AREA + 3)
        m.d.sync += self.busy.eq(asked | self.busy & ~ends)
        with m.If(ends):
            m.d.sync += kept_area.eq(area)
        m.d.comb += self.box.eq(held(m, box, ends)), self.slot.eq(held(m, Cat(best_slot, ~found), ends))
        m.d.comb += self.rank.eq((best ^ flip) << skipped)
        return m


def _overlaps(m: Module, box: Wire, kept: Wire, kept_area: Wire, sweep: Wire) -> tuple[Wire, Wire]:
    """A box's area at `_AREA`, and at `_HIDDEN` whether the kept box hides it."""
    sides, common = [], []
    for axis in (0, 1):
        near = delayed(m, Mux(box[axis] > kept[axis], box[axis], kept[axis]))
        far = delayed(m, Mux(box[axis + 2] < kept[axis + 2], box[axis + 2], kept[axis + 2]))
        length = delayed(m, far - near)
        common.append(delayed(m, Mux(length[-1], 0, length[: isa.SIDE_BITS])))
        sides.append(delayed(m, (box[axis + 2] - box[axis])[: isa.SIDE_BITS], 3))
    area, shared = delayed(m, multiplied(m, *sides)), delayed(m, multiplied(m, *common), 2)
    both, smaller = delayed(m, area + kept_area), delayed(m, Mux(area < kept_area, area, kept_area))
    measure = delayed(m, Mux(sweep.smaller, smaller, (both - shared)[: len(both)]))
    limit = widely_multiplied(m, measure, sweep.overlap)
    return area, delayed(m, delayed(m, shared, 6) > limit[8:])
