"""No symbol that carries meaning is dropped: it is said, or stays as written, or is refused by name."""

import sys
import unicodedata

import pytest

from tests.text.support import LANGUAGES, SMALL_MODEL, said
from voxtral_rt.errors import InvalidTextError


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        (
            "It is 11 ℃, 52℉ or 9ºC",
            "It is eleven degrees Celsius, fifty-two degrees Fahrenheit or nine degrees Celsius.",
        ),
        ("Take 5 ㎏, 20 ㎡ or 10 µg", "Take five kilograms, twenty square meters or ten micrograms."),
        ("Pay ＄5 or 5％ or 3‰", "Pay five dollars or five percent or three per mille."),
        ("It is –5 now, or (–$2)", "It is minus five now, or, minus two dollars."),
        ("So √16 ≈ 4 ⩽ ∞", "So the square root of sixteen about four at most infinity."),
        ("So 5 ✕ 3, 5⋅3 and 2 ** 3", "So five times three, five times three and two ^ three."),
        ("Sales ↑ 5%, costs ▼3%, staff 5 → 7", "Sales up five percent, costs down three percent, staff five to seven."),
        ("| Wifi | ✅ |\n| Parking | ❌ |\nPool: ✗", "Wifi, yes. Parking, no. Pool: no."),
        ("✅ Booked, ✓ paid ↑ and ★ rated 4★", "Booked, paid and rated four star."),
        ("Dial *67 or *21# now, *5 times*", "Dial star sixty-seven or star twenty-one hash now, five times."),
        ("He is 5′ 11″, not 6' tall", "He is five foot eleven, not six feet tall."),
        ("Two 5's in 'Room 5', 9am –5pm", "Two five's in Room five, nine am to five pm."),
        ("If a<b, play B♭ for <user> a lot", "If a less than b, play B flat for user a lot."),
    ],
)
def test_symbols_are_said(text, spoken):
    assert said(text, "en") == spoken


@pytest.mark.parametrize("text", ["It is 5€/kg.", "So a ∈ B.", "Up 3‰.", "From 5 → 7.", "Parking: ✗."])
def test_without_a_name_a_symbol_stays_as_written(text):
    assert said(text) == text


@pytest.mark.parametrize("language", [None, *LANGUAGES])
def test_no_currency_operator_or_unit_sign_vanishes(language):
    signs = [char for char in map(chr, range(sys.maxunicode // 16)) if unicodedata.category(char) == "Sc"]
    signs += [*map(chr, range(0x2200, 0x2300)), *"℃℉㎏㎞㎖‰′″％＋"]
    silent = said("a 5 b 7", language)
    assert [sign for sign in signs if said(f"a 5 {sign} b 7", language) == silent] == ["∙", "⋮", "⋯"]  # bullets


def test_a_small_model_refuses_a_symbol_that_has_no_name():
    with pytest.raises(InvalidTextError, match="ELEMENT OF"):
        said("So a ∈ B", **SMALL_MODEL)
