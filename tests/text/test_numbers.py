import random

import pytest
from babel.numbers import format_decimal

from tests.text.support import LANGUAGES, said

READINGS = {
    "en": {
        "$4.75": "four dollars and seventy-five cents",
        "~$1,250.5": "about one thousand two hundred fifty dollars and fifty cents",
        "£1.01": "one pound and one penny",
        "-$0.05": "minus five cents",
        "$1.5 million": "one point five million dollars",
        "$9/month": "nine dollars per month",
        "B12 at 7:05": "B twelve at seven oh five",
        "9am-5pm": "nine am to five pm",
        "+1 (555) 123-4567": "plus one, five five five, one two three, four five six seven",
        "007": "zero zero seven",
        "code 4829": "code four eight two nine",
        "order 5000 units": "order five thousand units",
        "Option 1 – 30 days": "Option one - thirty days",
        "3rd-party $5-off": "third party five dollars off",
        "5 PM EST": "five PM EST",
        "in 1984": "in nineteen eighty-four",
        "1984 seats": "one thousand nine hundred eighty-four seats",
        "2024-03-05": "March fifth, twenty twenty-four",
        "the 21st": "the twenty-first",
        "10-15 mph": "ten to fifteen miles per hour",
        "-5°C": "minus five degrees Celsius",
        "v2.10.3": "v two point ten point three",
    },
    "fr": {
        "1 250,50 €": "mille deux cent cinquante euros et cinquante centimes",
        "1 000 000 €": "un million d'euros",
        "1h05": "une heure cinq",
        "06 12 34 56 78": "zéro six, douze, trente-quatre, cinquante-six, soixante-dix-huit",
        "007": "zéro zéro sept",
        "1er mai, 1 minute": "premier mai, une minute",
    },
    "es": {
        "1.250 euros": "mil doscientos cincuenta euros",
        "21 días, 1 hora": "veintiún días, una hora",
        "13:30": "trece y treinta",
        "al 912 345 678": "al nueve uno dos, tres cuatro cinco, seis siete ocho",
        "007": "cero cero siete",
        "$25": "veinticinco $",  # pesos or dollars
    },
    "es-MX": {"1,250.5": "mil doscientos cincuenta punto cinco"},
    "de": {
        "1.234,56 €": "eintausendzweihundertvierunddreißig Euro und sechsundfünfzig Cent",
        "am 3. Mai um 1:30 Uhr": "am dritten Mai um ein Uhr dreißig",
        "030/123456": "null drei null, eins zwei drei vier fünf sechs",
        "007": "null null sieben",
        "5 am Tag": "fünf am Tag",
    },
    "it": {
        "€ 1.250,00": "milleduecentocinquanta euro",
        "15:30": "quindici e trenta",
        "02 1234 567": "zero due, uno due tre quattro, cinque sei sette",
        "dell'8%": "dell'otto per cento",
    },
    "pt": {
        "R$ 2,50": "dois reais e cinquenta centavos",
        "2h30": "duas horas e trinta",
        "(11) 9876-4321": "um um, nove oito sete seis, quatro três dois um",
        "007": "zero zero sete",
    },
    "pt-PT": {"3.000.000.000": "três mil milhões"},
    "nl": {
        "€ 12,50": "twaalf euro en vijftig cent",
        "9.30 uur": "negen uur dertig",
        "06-2345678": "nul zes, twee drie vier vijf zes zeven acht",
        "007": "nul nul zeven",
    },
    "ar": {
        "٥ $": "خمسة دولارات",
        "3:00": "الثالثة",
        "+966 5034": "زائد تسعة ستة ستة, خمسة صفر ثلاثة أربعة",
        "٠٠٧": "صفر صفر سبعة",
    },
    "hi": {
        "₹1,25,000.50": "एक लाख पच्चीस हज़ार रुपये और पचास पैसे",
        "7:30 बजे": "सात बजकर तीस मिनट",
        "98765 43210": "नौ आठ सात छह पाँच, चार तीन दो एक शून्य",
        "००७": "शून्य शून्य सात",
    },
}
AMBIGUOUS = {
    "en": [
        "03/04/2025",
        "1,25",
        "€1.250",
        "24/7",
        "3-1",
        "5m",
        "401k",
        "1e-5",
        "10²",
        "2^8",
        "1:02:03",
        "25:61",
        "1 250 000",
    ],
    "es": ["1,250", "1°"],
    "de": ["1.5", "2:1", "1 Tag"],
    "fr": ["1½"],
    None: ["$4.75", "7:05", "1.250,00 €", "(555) 123-4567", "007", "-5 %"],
}


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [(language, *case) for language, cases in READINGS.items() for case in cases.items()],
)
def test_readings(language, written, spoken):
    assert said(f"x {written}", language)[2:-1] == spoken


@pytest.mark.parametrize(
    ("language", "written"), [(language, written) for language, cases in AMBIGUOUS.items() for written in cases]
)
def test_what_is_ambiguous_stays_as_written(language, written):
    assert said(f"x {written}", language) == f"x {written}."


def test_the_only_language_of_a_checkpoint_is_known():
    assert said("Gate 12", languages=["en"]) == "Gate twelve."


@pytest.mark.parametrize("language", LANGUAGES)
def test_different_amounts_never_sound_alike(language):
    rng = random.Random(language)
    cents = {*range(300), *(rng.randrange(10 ** rng.randint(3, 13)) for _ in range(500))}
    written = [format_decimal(amount / 100, "#,##0.00", locale=language) for amount in cents]
    spoken = {said(f"{amount} €", language) for amount in written}
    assert len(spoken) == len(cents)
    assert not any(char.isdigit() for text in spoken for char in text)


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [
        ("nl", "Het totaal: € 12,50", "Het totaal: twaalf euro en vijftig cent."),
        ("en", "That is the bill. $ 5 is due, № 7 says", "That is the bill. Five dollars is due, number seven says."),
    ],
)
def test_a_sign_after_a_mark_stays_with_its_number(language, text, spoken):
    assert said(text, language) == spoken


def test_a_spaced_slash_after_a_price_is_per():
    assert said("3 € / mois", "fr") == "Trois euros par mois."
    assert said("Gate 3 / east", "en") == "Gate three slash east."


def test_a_dash_that_may_be_a_minus_stays():
    assert said("Balance: - $5 today", "en") == "Balance: - five dollars today."
    assert said("Buy:\n- 5 apples\n- 6 pears", "en") == "Buy: Five apples. Six pears."
