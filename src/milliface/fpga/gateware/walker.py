"""The engine's loops: a command for one row becomes a step for each cycle."""

from typing import Any

from amaranth import Array, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import Wire, countdown, delayed, held, lingering, port_register, register
from milliface.fpga.isa import Port

STEP = StructLayout(
    {
        "opening": 1,  # The weight word holds a group's parameters.
        "weights": 11,
        "reads": 1,  # The words at `address` and after it, which are two pixels.
        "address": 13,
        "twice": 1,  # The first word serves for both pixels.
        "padded": 2,  # For each pixel: `fill` takes its place.
        "fill": 8,
        "upper": 1,  # Use the upper halves of the words that the last step read.
        "channelwise": 1,
        "clear": 1,  # The next step begins a new sum.
        "writes": 1,  # This one ends a sum that goes to `target`.
        "both": 1,  # The second pixel follows it.
        "target": 13,
        "wide": 1,
        "pool": 1,
        "small_pool": 1,
    }
)


class Walker(wiring.Component):
    """Holds one command while it runs another. Once begun, a group of a command never stalls.

    Ports:
        step: What the engine does in each cycle.
        will_read: `step.reads`, three cycles early.
        queued: A command is waiting, and none may be written.
        working, on_head: A command, or one with `wide` outputs, is waiting or running.
    """

    bus: In(isa.BUS)
    step: Out(STEP)
    will_read: Out(1)
    queued: Out(1)
    working: Out(1)
    on_head: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        names = ("WEIGHTS", "LOOPS", "SHAPE", "SOURCES", "RUN")
        waiting = [port_register(m, self.bus, Port[name], getattr(isa, name)) for name in names]
        idle, opening, stepping, opens = Signal(init=1), Signal(), Signal(), Signal()
        loops, shape, sources, run = (held(m, word, idle) for word in waiting[1:])
        m.d.sync += self.queued.eq(self.bus.strobes[Port.RUN] | self.queued & ~idle)
        m.d.comb += self.working.eq(self.queued | ~idle)
        m.d.comb += self.on_head.eq(self.queued & waiting[2].wide | ~idle & shape.wide)

        new_pair, steps_left = Signal(init=1), register(len(loops.steps) - 1)
        pair_ends, last_pair = stepping & new_pair, countdown(m, loops.pairs, ~stepping, new_pair)
        m.d.sync += steps_left.eq(Mux(new_pair, loops.steps, steps_left - 1))
        m.d.sync += new_pair.eq(Mux(new_pair, ~(opens | stepping & ~last_pair), steps_left == 0))
        group_ends = pair_ends & last_pair
        last_group = register(signed(len(loops.groups)))
        pause = register(sources.pause.shape())
        m.d.comb += opens.eq(opening & pause[-1] & ~lingering(m, opens, isa.GROUP_CYCLES - 1))
        m.d.sync += [
            idle.eq(Mux(idle, ~self.queued, group_ends & last_group[-1])),
            opening.eq(idle & self.queued | opening & ~opens | group_ends & ~last_group[-1]),
            stepping.eq(opens | stepping & ~group_ends),
        ]
        with m.If(idle | ~pause[-1]):
            m.d.sync += pause.eq(Mux(idle, waiting[3].pause, pause - 1))

        last_half = countdown(m, loops.halves, new_pair)
        last_column = countdown(m, loops.columns, new_pair, last_half)
        row_ends = last_half & last_column
        last_row = countdown(m, loops.rows, new_pair, row_ends)
        upper, shortcut, priming = register(1), register(1), register(1)
        kx, ky, x = register(2), register(2), register(signed(11))
        plane, group_plane, made = register(13), register(13), register(13)
        m.d.sync += [
            upper.eq(~(new_pair | last_half | upper)),
            shortcut.eq(~new_pair & (shortcut | row_ends & last_row)),
            plane.eq(Mux(new_pair | last_half, 0, plane + Mux(upper, shape.width, 0))),
            kx.eq(Mux(new_pair | row_ends, 0, kx + last_half)),
            ky.eq(Mux(new_pair, 0, ky + row_ends)),
        ]
        with m.If(new_pair):
            m.d.sync += x.eq(Mux(stepping, x + 2, -shape.inset)), priming.eq(~stepping & shape.primed)
        both = ~(shape.single | shape.odd & last_pair)
        with m.If(idle):
            m.d.sync += made.eq(0)
        with m.Elif(pair_ends & ~priming):
            m.d.sync += made.eq(made + Mux(both, 2, 1))

        parameters = register(11)
        with m.If(idle):
            m.d.sync += parameters.eq(waiting[0].parameters), group_plane.eq(0), last_group.eq(waiting[1].groups)
        with m.Elif(group_ends):
            m.d.sync += parameters.eq(parameters + 1), last_group.eq(last_group - 1)
            m.d.sync += group_plane.eq(Mux(shape.channelwise, group_plane + shape.width, 0))

        def pointer(start: Wire, moves: Wire) -> Wire:
            """Goes through a group's weights once for each pair, and then on to the next group's."""
            at = register(11)
            first = held(m, at, ~stepping)
            with m.If(idle | stepping):
                m.d.sync += at.eq(Mux(idle, start, Mux(new_pair & ~last_pair, first, at + moves)))
            return at

        own, added = pointer(waiting[0].weights, ~shortcut), pointer(waiting[0].shortcut_weights, shortcut)
        weights = Mux(stepping, Mux(shortcut, added, own), parameters)
        m.d.comb += self.will_read.eq(delayed(m, stepping & (shortcut | ~upper)))

        # Addresses and padding take three more stages. A new command takes effect no sooner than the third.
        row = delayed(m, Array([run.first, sources.second, sources.third])[Mux(shortcut, 2, ky)])
        offset = delayed(m, Mux(shortcut, Mux(shape.upsampled, made[1:], made), plane | group_plane))
        column, adding = delayed(m, Mux(shortcut, 0, x + kx)[:11].as_signed()), delayed(m, shortcut)
        last = delayed(m, (shape.width - 1)[:10])
        beyond = [delayed(m, column[-1] | (column[:10] > last)), delayed(m, ~column[-1] & (column[:10] >= last))]
        outside, checked = delayed(m, row[-1]), delayed(m, stepping & ~shortcut, 2)
        step = Signal(STEP)
        m.d.comb += [
            self.step.eq(delayed(m, step)),
            step.address.eq(delayed(m, (delayed(m, (row + offset)[:13]) + delayed(m, column))[:13])),
            *(step.padded[lane].eq(delayed(m, checked & (outside | beyond[lane]))) for lane in (0, 1)),
            step.reads.eq(delayed(m, self.will_read, 2)),
            step.twice.eq(delayed(m, adding & shape.upsampled, 2)),
            step.target.eq(delayed(m, (run.target + delayed(m, Mux(shape.wide, made << 1, made)))[:13], 2)),
        ]
        for name, value in {
            "opening": opens,
            "weights": weights,
            "upper": upper,
            "channelwise": shape.channelwise | shortcut,
            "clear": new_pair,
            "writes": pair_ends & ~priming,
            "both": both,
            **{name: shape[name] for name in ("fill", "wide", "pool", "small_pool")},
        }.items():
            m.d.comb += step[name].eq(delayed(m, value, 3))
        return m
