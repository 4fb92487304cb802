"""The range check for this folder's numeric settings."""


def within(setting: str, value: float, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ValueError(f"{setting} must be a number from {low:,} to {high:,}, not {value!r}.")
    return value


def request_bounds(timeout_seconds: float, max_bytes: int) -> tuple[float, int]:
    return within("timeout_seconds", timeout_seconds, 0.001, 30), int(within("max_bytes", max_bytes, 1, 2**22))
