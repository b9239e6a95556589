"""Tells whether two texts spell one unit. Nothing is ever converted."""

import re
from collections import Counter
from typing import Any

# Each unit's spellings, without spaces, underscores or a plural's s.
_SPELLINGS = {
    "k": "kelvin degk degreek degreesk °k degkelvin degreekelvin degreeskelvin",
    "degc": "c celsius centigrade degreec degreesc °c ℃ degcelsius degreecelsius degreescelsius",
    "degf": "f fahrenheit degreef degreesf °f degreefahrenheit degreesfahrenheit",
    "deg": "degree °",
    "pa": "pascal",
    "hpa": "hectopascal mb mbar millibar",
    "m": "meter metre",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "km": "kilometer kilometre",
    "um": "µm μm micron micrometer micrometre",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "yr": "year",
    "g": "gram",
    "kg": "kilogram",
    "mol": "mole",
    "w": "watt",
    "j": "joule",
    "n": "newton",
    "kt": "knot",
    "%": "percent percentage pct",
    "1e-3": "0.001 psu",
    "1": "1.0 dimensionless unitless none fraction (0-1) 0-1",
}
_SYMBOLS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}
_FACTOR = re.compile(r"([/()])|(\d+(?:\.\d+)?(?:e-?\d+)?)|([^\s\d/().*·^+-]+)\^?([+-]?\d+)?")
_MEGA = re.compile(r"\bM(?=(?:Pa|W|J|g|m|Hz)\b)")  # elsewhere, case is a matter of taste
_SUPERSCRIPTS = str.maketrans("⁻¹²³", "-123")


def same_units(first: Any, second: Any) -> bool:
    """Units that are not stated agree with any."""
    texts = [str(units).strip() for units in (first, second) if units is not None]
    return len({_factors(text) for text in texts if text}) < 2


def _factors(text: str) -> frozenset[tuple[str, int]]:
    """Symbols and their powers, so that m/s, m s-1 and metres per second are equal."""
    text = _MEGA.sub("mega", text).lower().translate(_SUPERSCRIPTS).replace("**", "^")
    if (whole := _symbol(text)) in _SPELLINGS:
        return frozenset({(whole, 1)} - {("1", 1)})
    text = re.sub(r"\b(deg(?:rees?)?)\s+", r"\1", text.replace(" per ", "/"))
    text = re.sub(r"\^[({]([+-]?\d+)[)}]", r"^\1", text)
    powers: Counter[str] = Counter()
    signs, divides = [1], False  # a sign for each open bracket
    for mark, number, word, power in _FACTOR.findall(text):
        sign = -signs[-1] if divides else signs[-1]
        if mark == "(":
            signs.append(sign)
        elif mark == ")":
            signs = signs[:-1] or signs
        elif not mark:
            powers[_symbol(number or word)] += sign * int(power or 1)
        divides = mark == "/"
    return frozenset((unit, power) for unit, power in powers.items() if power and unit != "1")


def _symbol(word: str) -> str:
    word = re.sub(r"[\s_]", "", word)
    singular = word.removesuffix("s") if len(word) > 3 else word  # ms is no plural of m
    return _SYMBOLS.get(word) or _SYMBOLS.get(singular, singular)
