"""The set-up tables, read back as the chips would read them."""

import pytest

from milliface.errors import DataError
from milliface.fpga.devices import imx214, read_writes, sii1136
from milliface.fpga.gateware.camera import FULL_HD


def test_the_sensor_keeps_to_the_video_mode_exactly():
    writes, registers = imx214(FULL_HD), {}
    for _, high, low, *data in writes:
        registers |= dict(enumerate(data, high << 8 | low))

    def value(address):
        return registers[address] << 8 | registers[address + 1]

    pixel_rate = 4 * value(0x0136) / 256 * 1e6 / value(0x0304) * value(0x0306) / value(0x0302) / value(0x0300)
    assert value(0x0342) / pixel_rate == pytest.approx(2200 / 148.5e6, rel=1e-12) and value(0x0340) == 1125
    assert [value(at) for at in range(0x0344, 0x0350, 2)] == [184, 480, 4023, 2639, 1920, 1080]
    assert value(0x0202) < value(0x0340) and list(writes[-1]) == [0x10, 0x01, 0x00, 1]


def test_the_transmitter_is_told_1080p60():
    mode = next(bytes(write[2:]) for write in sii1136(FULL_HD) if write[1] == 0)
    assert [int.from_bytes(mode[at : at + 2], "little") for at in range(0, 8, 2)] == [14850, 6000, 2200, 1125]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n")])
def test_a_table_is_read_however_it_was_saved(tmp_path, encoding, newline):
    table = tmp_path / "sensor.txt"
    table.write_text("10 0100 01  # after 5 µs\n\n3b\tff\n", encoding, newline=newline)
    assert read_writes(table) == [[0x10, 1, 0, 1], [0x3B, 0xFF]]


@pytest.mark.parametrize("line", ["10", "80 00", "10 1", "10 xx"])
def test_a_table_s_mistakes_are_located(tmp_path, line):
    table = tmp_path / "sensor.txt"
    table.write_text(f"10 00\n{line}\n")
    with pytest.raises(DataError, match=rf"sensor\.txt:2: expected .* not '{line}'"):
        read_writes(table)
