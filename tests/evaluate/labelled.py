import shutil
from html import escape

from tests.pictures import ASTRONAUT


def labelled(folder, boxes):
    """The astronaut, with a VOC file of these classes and boxes."""
    folder.mkdir()
    shutil.copy(ASTRONAUT, folder / "a.jpg")
    edges = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(f"<object><name>{escape(name)}</name>{edges.format(*box)}</object>" for name, box in boxes)
    (folder / "a.xml").write_text(f"<annotation>{objects}</annotation>", "utf-8")
    return folder
