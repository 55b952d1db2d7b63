"""Which character of a text each phone spells, by the cheapest monotonic alignment."""

import numpy as np

_VOWELS = "aeiouɐɑɒɔəɛɜɪʊʌᵻæ"
_SPELLINGS = {
    "b": "b", "d": "djg", "f": "fpg", "h": "hw", "j": "yuie", "k": "ckqx", "l": "l", "m": "m", "n": "n", "p": "p",
    "s": "scx", "t": "tc", "v": "vf", "w": "wuo", "z": "zsx", "ð": "t", "θ": "t", "ŋ": "n", "ɡ": "gx", "ɹ": "r",
    "ʃ": "shtc", "ʒ": "sgj", "_": ",.?!;:", " ": " -", **dict.fromkeys(_VOWELS, "aeiouy"),
}  # fmt: skip
_UNLIKELY, _SILENT_LETTER, _SHARED_LETTER = 3.0, 0.6, 0.7


def characters(phones: list[str], text: str) -> list[int]:
    """A phone is judged by its first symbol. A space between words must be among the phones."""
    letters = text.lower()
    steps = np.arange(len(letters)) - np.arange(len(letters))[:, None]  # [from, to]
    moves = np.select([steps < 0, steps == 0], [np.inf, _SHARED_LETTER], (steps - 1) * _SILENT_LETTER)
    costs = {
        symbol: np.array([0 if letter in _SPELLINGS.get(symbol, "") else _UNLIKELY for letter in letters])
        for symbol in {phone[0] for phone in phones}
    }
    best, origins = costs[phones[0][0]] + np.arange(len(letters)) * _SILENT_LETTER, []
    for phone in phones[1:]:
        totals = best[:, None] + moves
        origins.append(totals.argmin(0))
        best = totals.min(0) + costs[phone[0]]
    path = [int((best + np.arange(len(letters))[::-1] * _SILENT_LETTER).argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
