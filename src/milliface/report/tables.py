"""Each kind of record as tables, which the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Mapping[str, str]
    """The heading for each key."""
    records: Sequence[Record]

    @property
    def rows(self) -> list[list[str]]:
        return [[_cell(record.get(key)) for key in self.columns] for record in self.records]

    @property
    def is_numeric(self) -> list[bool]:
        return [any(isinstance(record.get(key), int | float) for record in self.records) for key in self.columns]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.{3 if abs(value) < 1 else 2 if abs(value) < 10 else 1}f}"
    if isinstance(value, list):
        return ", ".join(value) if all(isinstance(each, str) for each in value) else "x".join(map(str, value))
    return "-" if value is None else str(value)


def _columns(*keys: str, **headings: str) -> dict[str, str]:
    return {key: key for key in keys} | headings


def bench_tables(records: Sequence[Record]) -> list[Table]:
    once = list({(record["model"], record["size"]): record for record in records}.values())
    times = {f"{name}_ms": name for name in ("min", "median", "mean", "max", "std")}
    stages = sorted(dict.fromkeys(stage for record in once for stage in record["stages_ms"]), key="other".__eq__)
    start = _columns("model", "precision", "backend", "size", "faces", multiply_adds="multiply-adds")
    return [
        Table(
            "Milliseconds a detection",
            _columns("model", "size", "threads", "runs", **times, settings="setting"),
            records,
        ),
        Table(
            "Work and start-up, on one thread",
            start | _columns("operations", init_ms="init ms", peak_mb="peak MB"),
            once,
        ),
        Table(
            "Milliseconds in each stage, on one thread",
            _columns("model", "size", *stages),
            [{**record, **record["stages_ms"]} for record in once],
        ),
    ]


def layer_tables(records: Sequence[Record]) -> list[Table]:
    columns = _columns("network", "layer", multiply_adds="multiply-adds", ms="ms")
    once = {f"{record['model']} at {record['size']}": record["layers"] for record in records if "layers" in record}
    return [Table(f"Layers of {name}, on one thread", columns, layers) for name, layers in once.items()]


def energy_table(records: Sequence[Record]) -> Table:
    subject = [key for key in ("model", "size", "threads", "source", "active") if key in records[0]]
    columns = _columns(
        *subject, "inferences", inference_ms="ms each", idle_watts="idle W", watts="W", millijoules="mJ each"
    )
    battery = _columns(battery_milliamps="mA at 3.7 V", battery_hours="hours", battery_hours_with_idle="with idle")
    return Table(f"Power above idle, and hours on {records[0]['battery_mah']:,g} mAh", columns | battery, records)


def occlusion_table(records: Sequence[Record]) -> Table:
    counts = _columns(true_positives="TP", false_negatives="FN", false_positives="FP", true_negatives="TN")
    rates = _columns(sensitivity="sensitivity %", false_negative_rate="FNR %", precision="precision %")
    return Table("Faces found and missed", _columns("model", "input", "by", "category") | counts | rates, records)


def range_table(records: Sequence[Record]) -> Table:
    columns = _columns(
        "model", "source", face="own size", smallest="smallest", largest="largest", fills_frame="fills 4K"
    )
    return Table("Sizes at which a face is found, in pixels", columns, records)


def crowd_table(records: Sequence[Record]) -> Table:
    columns = _columns("model", "source", detections="at 0.1", shared_with_first="shared with the first")
    return Table("Detections in a crowd", columns | _columns("threshold", faces="at that"), records)


def wider_table(records: Sequence[Record]) -> Table:
    columns = _columns("model", short_side="short side", photos="photos", easy="easy", medium="medium", hard="hard")
    return Table("Average precision, in percent", columns | _columns(frame="timed at", median_ms="ms"), records)
