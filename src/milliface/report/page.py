"""One HTML page that needs no other file. It is built as a tree, so that no text in it can become markup."""

from base64 import b64encode
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from milliface.files import written_whole
from milliface.report.tables import Table

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 70rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #cbd2dc }
p { max-width: 48rem }
div { overflow-x: auto; margin: 1.2rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption, summary { text-align: left; font-weight: 600; padding: .3rem 0 }
details caption { display: none }
th, td { padding: .15rem .6rem; text-align: left; white-space: nowrap }
th { border-bottom: 1px solid #1c2430; font-weight: 500 }
tr:nth-child(even) td { background: #f2f4f8 }
.number { text-align: right }
img { width: 100% }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._root = Element("html", lang="en")
        head = SubElement(self._root, "head")
        SubElement(head, "meta", charset="utf-8")
        SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": POLICY})
        SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        SubElement(head, "title").text = title
        SubElement(head, "style").text = STYLE
        self._body = SubElement(self._root, "body")
        self.text(title, "h1")

    def text(self, text: str, tag: str = "p") -> None:
        SubElement(self._body, tag).text = text

    def plot(self, svg: bytes, description: str) -> None:
        SubElement(self._body, "img", alt=description, src=f"data:image/svg+xml;base64,{b64encode(svg).decode()}")

    def table(self, table: Table, *, folded: bool = False) -> None:
        parent = self._body
        if folded:
            parent = SubElement(parent, "details")
            SubElement(parent, "summary").text = table.title
        element, numeric = SubElement(SubElement(parent, "div"), "table"), table.is_numeric
        SubElement(element, "caption").text = table.title
        for number, cells in enumerate([list(table.columns.values()), *table.rows]):
            row = SubElement(element, "tr")
            for cell, is_number in zip(cells, numeric, strict=True):
                SubElement(row, "td" if number else "th", {"class": "number"} if is_number else {}).text = cell

    def save(self, path: Path) -> None:
        markup = tostring(self._root, "unicode", method="html")
        with written_whole(path) as draft:
            draft.write_text(f"<!doctype html>\n{markup}\n", "utf-8", "backslashreplace")
