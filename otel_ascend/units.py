"""Numbers as people read them."""


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= size * (2 if size > 1 else 1):
            return f"{_three_digits(seconds / size)} {unit}"
    return f"{_three_digits(seconds * 1e6)} us"


def size(count: float) -> str:
    for unit, power in (("GB", 30), ("MB", 20)):
        if count >= 1 << power:
            return f"{_three_digits(count / (1 << power))} {unit}"
    return f"{_three_digits(count / 1024)} KB"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"
