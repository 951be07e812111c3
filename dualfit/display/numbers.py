"""Numbers as a person would write them."""

import math

PLAIN_SIZES = (1e-5, 1e15)  # beyond these, an exponent is easier to read than the zeros
ROUNDING = 1e-9  # a margin below this share of its value is only that


def readable(value: float, digits: int = 4, grouped: bool = True) -> str:
    """Round to some significant digits, and write 31,320 rather than 3.132e+04."""
    rounded = float(f"{value:.{digits}g}")
    if not rounded:
        return "0"
    if not PLAIN_SIZES[0] <= abs(rounded) < PLAIN_SIZES[1]:
        return f"{value:.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    text = f"{rounded:{',' if grouped else ''}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def with_margin(value: float | None, margin: float | None, show_margin: bool = True) -> str:
    """Write a measurement to the digits that its margin supports, as in 289 ± 24."""
    if value is None:
        return "-"
    if margin and margin < ROUNDING * abs(value):
        margin = None
    if not margin or not PLAIN_SIZES[0] <= margin < PLAIN_SIZES[1]:
        return readable(value) + (f" ± {readable(margin, 2)}" if margin and show_margin else "")
    decimals = 1 - math.floor(math.log10(margin))
    if decimals <= 0:
        value_text, margin_text = readable(round(value)), readable(margin, 2)
    else:
        value_text, margin_text = f"{value:z,.{decimals}f}", f"{margin:.{decimals}f}"
    return f"{value_text} ± {margin_text}" if show_margin else value_text
