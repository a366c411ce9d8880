"""The I2C writes that set up the boards' sensors and video transmitters, and the file that holds other such tables."""

from collections.abc import Sequence
from pathlib import Path

from milliface.errors import DataError
from milliface.fpga.gateware.camera import Raster

Writes = Sequence[Sequence[int]]
"""Each is a device's 7-bit address, and then the bytes that it gets."""


def read_writes(path: Path) -> Writes:
    """A line for each write, in hexadecimal. # starts a comment."""
    writes = []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            write = list(bytes.fromhex(line.partition("#")[0]))
        except ValueError:
            write = [255]
        if len(write) == 1 or write[:1] > [127]:
            raise DataError(
                f"{path}:{number}: expected a 7-bit address and bytes, in hexadecimal, such as `10 0100 01`, "
                f"not {line[:40]!r}"
            )
        writes += [write] * bool(write)
    return writes


def imx214(raster: Raster) -> Writes:
    """The middle of the sensor, binned 2x2, over the link that Lattice's CrossLink bitstream expects.

    Its lines and frames last exactly as long as the raster's, so the video output needs no buffer. Registers below
    0x1000 are those of MIPI's camera command set.
    """
    reference, array, line_length, lanes, bits = 27, (4208, 3120), 5000, 4, 10
    size, lines = (raster.across[0], raster.down[0]), sum(raster.down)
    start = [whole // 2 - side for whole, side in zip(array, size, strict=True)]
    end = [first + 2 * side - 1 for first, side in zip(start, size, strict=True)]
    # The readout's four pipelines each run at reference * multiplier / (4 * 2 * 5).
    multiplier = round(line_length * raster.megahertz / sum(raster.across) * 10 / reference)

    def narrow(register: int, *values: int) -> list[int]:
        return [0x10, *register.to_bytes(2), *values]

    def wide(register: int, *values: int) -> list[int]:
        return narrow(register, *b"".join(value.to_bytes(2) for value in values))

    return [
        wide(0x0136, reference << 8),
        narrow(0x0105, 1),  # Hold back corrupted frames.
        narrow(0x0112, bits, bits, lanes - 1),
        narrow(0x0220, 0),  # No HDR.
        wide(0x0340, lines, line_length, *start, *end, *size),
        narrow(0x0900, 1, 0x22, 2),  # Binning.
        wide(0x0408, 0, 0, *size),  # No digital crop.
        wide(0x0300, 5, 2, 4, multiplier, bits, 1, 8, 110),  # The readout's dividers and multiplier, then the link's.
        narrow(0x0310, 1),  # Each has a PLL of its own.
        wide(0x0820, 2970, 0),  # The link's timing follows from this rate.
        narrow(0x0808, 1),
        wide(0x0202, lines - 10, 384),  # For indoors: the longest exposure, and an analogue gain of 4.
        wide(0x020E, 0x0300, 0x0480, 0x0500, 0x0300),  # The white balance: green, red, blue, green.
        narrow(0x3013, 0),  # No statistics among the pixels.
        narrow(0x4550, 2),  # Undocumented: Lattice's demo and Linux both set it.
        narrow(0x5040, 0),  # The link's clock runs on between frames.
        narrow(0x0100, 1),  # Stream.
    ]


def sii1136(raster: Raster) -> Writes:
    """Enable its programming interface, power it up, take whole pixels, describe the mode, and turn the output on."""
    across, down = sum(raster.across), sum(raster.down)
    mode = (100 * raster.megahertz, 1e8 * raster.megahertz / (across * down), across, down)
    described = b"".join(round(value).to_bytes(2, "little") for value in mode)
    return [(0x3B, *write) for write in ((0xC7, 0), (0x1E, 0), (0x08, 0x60), (0x00, *described), (0x1A, 0))]


IT6613: Writes = [
    (0x4C, 0x04, 0x3D),  # Reset it,
    (0x4C, 0x04, 0x15),  # and leave audio and HDCP so.
    (0x4C, 0xC0, 0x00),  # DVI.
    (0x4C, 0x61, 0x10),  # Hold the drivers, while their PLLs are set for a pixel clock under 80 MHz.
    (0x4C, 0x62, 0x18),
    (0x4C, 0x63, 0x10),
    (0x4C, 0x64, 0x0C),
    (0x4C, 0x61, 0x00),
    (0x4C, 0xC1, 0x00),  # Unmute.
]
