"""Pascal VOC: one XML file a photo."""

from pathlib import Path
from xml.etree import ElementTree

from milliface.datasets.records import Entry
from milliface.errors import DataError


def read_voc(path: Path) -> list[Entry] | None:
    """None if it is some other XML."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"{path}: not valid UTF-8 XML: {error}") from error
    if root.tag != "annotation":
        return None

    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        text = (element.findtext(tag) or "").strip() or default
        try:
            return float(text)
        except ValueError:
            raise DataError(f"{path}: <{tag}> is {text[:60]!r}; expected a number, such as 12.5") from None

    # Files are renamed in pairs, and the name inside goes stale, so the XML file's own name comes first.
    names = (f"{path.stem}.*", path.stem, (root.findtext("filename") or "").strip())
    width, height = (number(root, f"size/{side}", "0") for side in ("width", "height"))
    entry = Entry(path, names, (width, height) if width and height else None)
    for face in root.findall("object"):
        box = [number(face, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        points = [(number(face, f"lm/x{n}", "-1"), number(face, f"lm/y{n}", "-1")) for n in range(1, 6)]
        kind = (face.findtext("name") or "face").strip()
        entry.add(box, [None if point == (-1, -1) else point for point in points], kind=kind)
    return [entry]
