import shutil
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from milliface.energy import sensors
from milliface.models import model_path
from tests.energy.meters import log, milliamps
from tests.evaluate.labelled import labelled
from tests.pictures import FACE

NAME = "_$x^$<script>&amp;顔"
QUICK = ("--size", "64x64", "--runs", 1, "--warm-up", 0, "--starts", 0, "--threads", 1)


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.plots = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                kind, _, content = value.partition(",")
                assert kind == "data:image/svg+xml;base64"
                self.plots.append(ElementTree.fromstring(b64decode(content)))

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_no_photo_or_path_is_in_the_page(cli, tmp_path):
    model, page = shutil.copy(model_path("milli"), tmp_path / NAME), tmp_path / "report.html"
    masks = labelled(tmp_path / "masks", [(f"mask {NAME}", FACE), ("face", [400, 400, 440, 440])])
    trace = ("--trace", log(tmp_path / "log.csv", *milliamps(8, 150)), "--volts", 10, "--inferences", 100)
    status, *_ = cli("report", "-o", page, "--model", model, "--title", NAME, "--occlusion", masks, *trace, *QUICK)
    parsed = Parsed(page)
    assert status == 0 and "script" not in parsed.tags and str(tmp_path) not in page.read_text("utf-8")
    assert {NAME, f"mask {NAME}", "120.0"} <= set(parsed.texts) and len(parsed.plots) == 2
    assert all(NAME in plot.itertext() and plot.find(".//{*}image") is None for plot in parsed.plots)


def test_wider_is_drawn_at_three_sizes_and_what_is_missing_is_said(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "SYSFS", tmp_path)
    page = tmp_path / "report.html"
    assert cli("report", "-o", page, "--model", "milli", "--wider", data / "wider", "--every", 25, *QUICK)[0] == 0
    parsed = Parsed(page)
    assert len(parsed.plots) == 5 and {"240", "480", "1,600"} <= set(parsed.texts)
    assert sum(text.startswith("Not measured") for text in parsed.texts) == 2


@pytest.mark.parametrize("wrong", ["--wider", "--occlusion", "--crowd", "--model", "--photo"])
def test_a_wrong_input_leaves_the_last_report_alone(wrong, cli, tmp_path):
    (page := tmp_path / "report.html").write_text("earlier")
    status, _, err = cli("report", "-o", page, "--model", "milli", wrong, tmp_path / "absent")
    assert status == 1 and "absent" in err and page.read_text() == "earlier"
