"""Time the text side: `python -m bench.text [latency|scaling] [--chars N]`."""

import argparse
import re
import statistics
import time

from voxtral_rt.text import Segmenter, TextRules

REPLIES = {
    "en": "Thank you, Mr. Lee! Your **bill** is $1,249.99, due on April 3rd at 5:30 p.m. Would you like "
    "to pay now? Or call +1 (555) 123-4567 or write to help@acme.com.\n\n1. Open the app\n2. Tap *Pay* 🎉\n\n",
    "fr": "Merci, M. Dupont ! Votre facture de 1 250,50 € est due le 1er mars à 14h30. Appelez le 06 12 34 56 78. ",
    "es": "¡Gracias, Sra. García! Son 1.250 euros, y la cita es el 3 de mayo a las 13:30. Llame al 912 345 678. ",
    "de": "Danke, Herr Dr. Müller! Am 3. Mai um 14:30 Uhr sind 1.234,56 € fällig. Rufen Sie 030/1234567 an. ",
    "it": "Grazie, Sig. Rossi! L'importo è di € 1.250,00, da pagare alle 15:30. Chiami il numero 02 1234 5678. ",
    "pt": "Obrigado, Sr. Silva! O total é R$ 1.234,56, a pagar às 14h30. Ligue para (11) 98765-4321 amanhã. ",
    "nl": "Dank u, dhr. Jansen! Het kost € 12,50 en uw afspraak is om 9.30 uur. Bel gerust naar 06-12345678. ",
    "ar": "شكراً لانتظارك يا د. أحمد! رصيدك ١٢٥٠ $ وموعدك الساعة 3:30. هل تريد الدفع الآن؟ اتصل على 0501234567. ",
    "hi": "धन्यवाद, डॉ. शर्मा! आपका बिल ₹1,25,000.50 है और समय 7:30 बजे है। कृपया +91 98765 43210 पर फ़ोन करें। ",
}
SHAPES = {  # what is repeated
    "prose": "It was late when they reached the river, and nobody spoke. The boat had gone; the rope lay in the mud. ",
    "replies": REPLIES["en"],
    "no spaces": "a",
    "no punctuation": "on and on ",
    "digits": "7",
    "numbers": "12 345.6 ",
    "abbreviations": "A. ",
    "unclosed markup": "**a [b](c <spell>d <a href=",
    "brackets": "](",
    "dots": "a.",
    "symbols": "#@%^",
    "emoji": "🎉 ",
    "spaces": " ",
    "short lines": "a\n",
}


def latency() -> None:
    """Milliseconds in the calls that give a segment, with `release` after each token, as when audio is short."""
    print(f"{'language':9}{'rules':>8}{'cold':>8}{'median':>8}{'p99':>8}")
    for language, reply in REPLIES.items():
        began = time.perf_counter()
        rules = TextRules(language=language)
        loading = time.perf_counter() - began
        times: list[float] = []
        cold = 0.0  # the slowest call of the process's first turn in this language
        for _ in range(200):
            turn = Segmenter(rules)
            for token in re.findall(r"\s*\S{1,4}", reply):
                began = time.perf_counter()
                if turn.push(token) + turn.release():
                    times.append(time.perf_counter() - began)
            cold = cold or max(times)
        figures = (loading, cold, statistics.median(times), statistics.quantiles(times, n=100)[-1])
        print(f"{language:9}" + "".join(f"{seconds * 1e3:8.2f}" for seconds in figures))


def _microseconds_per_char(unit: str, chars: int, token_chars: int) -> float:
    text = (unit * (chars // len(unit) + 1))[:chars]
    turn = Segmenter(TextRules(language="en"))
    began = time.perf_counter()
    for start in range(0, chars, token_chars):
        turn.push(text[start : start + token_chars])
    turn.end()
    return (time.perf_counter() - began) / chars * 1e6


def scaling(chars: int, shapes: list[str]) -> None:
    """Microseconds a character. The cost is linear where the first two columns agree."""
    print(f"{'shape':17}{chars // 100:>10,}{chars:>11,}{'1 a token':>11}")
    for name in shapes:
        runs = ((chars // 100, chars), (chars, chars), (chars, 1))
        print(f"{name:16}" + "".join(f"{_microseconds_per_char(SHAPES[name], *run):11.2f}" for run in runs), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["latency", "scaling"], help="default: both")
    parser.add_argument("--chars", type=int, default=1_000_000)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    arguments = parser.parse_args()
    if arguments.part != "scaling":
        latency()
    if arguments.part != "latency":
        scaling(arguments.chars, arguments.shapes)
