"""From two levels of power to what an inference costs (Tuokkola, 2020, section 6.2)."""

BATTERY_VOLTS = 3.7
"""A lithium-ion cell's nominal voltage."""


def figures(
    idle_watts: float, active_watts: float, seconds: float, inferences: int, battery_mah: float
) -> dict[str, float]:
    """All are above idle, except those with `idle` in their names. Converting to 3.7 V is taken as lossless."""
    watts, watt_hours = active_watts - idle_watts, battery_mah / 1000 * BATTERY_VOLTS
    return {
        "watts": watts,
        "millijoules": 1000 * watts * seconds / inferences,
        "idle_watts": idle_watts,
        "inferences": inferences,
        "seconds": seconds,
        "inference_ms": 1000 * seconds / inferences,
        "battery_milliamps": 1000 * watts / BATTERY_VOLTS,
        "battery_mah": battery_mah,
        "battery_hours": watt_hours / watts,
        "battery_hours_with_idle": watt_hours / max(active_watts, watts),
    }
