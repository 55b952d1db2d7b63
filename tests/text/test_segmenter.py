import textwrap

import pytest

from tests.text.support import SMALL_MODEL, cut, stream, texts
from voxtral_rt.text import Boundary, Segmenter, TextRules, raw_segment, split_text

BOOK = [
    "CHAPTER ONE",
    "It was a well-known fact in the winter of 1894 that Dr. Lane, who had lived at 12 Baker St. since the war, never "
    'paid more than $4.75 for coal. "Why should I?" he asked Mrs. Hudson - and she, being wise, said nothing at all. '
    "The long-suffering Mr. J. K. Brown came at 5 p.m. on May 3, 1895. He was 42. Nobody had asked Him to come.",
    "Then the snow fell; it fell on London and on Paris, and on every half-forgotten road between them.",
]


def segmenter(language="en", **rules):
    return Segmenter(TextRules(language=language, **rules))


def test_the_first_phrase_leaves_with_the_first_letter_after_it():
    turn = segmenter()
    assert turn.push("Thanks for calling.") == []
    assert texts(turn.push(" H")) == ["Thanks for calling."]


def test_a_long_first_clause_leaves_early_but_not_in_a_file():
    text = "If you can wait for a moment, we will look."
    assert cut(text) == ["If you can wait for a moment.", "we will look."]
    assert cut(text, live=False) == [text]


def test_one_word_joins_its_neighbour_and_later_sentences_are_grouped():
    assert cut("Right. I see. One moment. Done.") == ["Right. I see.", "One moment. Done."]
    assert cut("Sure.") == ["Sure."]


def test_long_text_is_cut_at_sentences_then_clauses_then_words():
    def ends(text):
        segments = split_text(text, TextRules())
        assert all(200 < len(segment.text) <= 250 for segment in segments[:-1])
        return {segment.boundary for segment in segments[:-1]}

    assert ends("We walked on, and then we slept. " * 125) == {Boundary.SENTENCE}
    assert ends("we walked on and on, " * 200) == {Boundary.CLAUSE}
    assert ends("we walked on " * 300) == {Boundary.WORD}


def test_a_paragraph_ends_a_segment():
    segments = split_text("One two.\n\nThree four", TextRules())
    assert [segment.boundary for segment in segments] == [Boundary.PARAGRAPH, Boundary.SENTENCE]


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("en", "It costs 4.75 today."),
        ("en", "Ask Dr. Lane at 5 p.m. Monday."),
        ("en", "Write to J. K. Smith at 12 Main St. North, Salem, OR 97301."),
        ("en", "Write to Jo.Smith@mail.example.com now."),
        ("en", "I know you can't."),
        ("en", "It is about 20°C."),
        ("en", "We open at 9 a.m."),
        ("fr", "Voyez M. Dupont au 12, av. Foch."),
        ("es", "La Sra. García vive en EE. UU. desde ayer."),
        ("de", "Wir kommen z. B. am 3. Mai in die Hauptstr. 5."),
        ("it", "Il Dott. Rossi e la Sig.ra Neri."),
        ("pt", "Fica na Av. Paulista, 1000."),
        ("nl", "Vraag het bijv. Dhr. Jansen."),
        ("ar", "اسأل د. أحمد عن 3.5 اليوم؟"),
        ("hi", "डॉ. ए. पी. शर्मा आए हैं।"),
    ],
)
@pytest.mark.parametrize("known", [True, False])
def test_the_first_cut_is_at_the_end_of_the_sentence(language, sentence, known):
    text = f"{sentence} We go on."
    first, _ = stream(text, TextRules(language=language if known else None))
    assert text[: first.end] == f"{sentence} "


@pytest.mark.parametrize(
    "sentences",
    [
        ("नमस्ते जी।", "आप कैसे हैं?"),
        ("هل أنت جاهز؟", "لنبدأ الآن."),
        ("Let me check.", "Your order shipped."),
        ("(Call us later.) ", "Thank you."),
        ("« Bonjour à tous ! » ", "Il part."),
        ("All booked! 🎉 ", "See you."),
    ],
)
def test_boundaries_need_no_space_and_keep_their_closers(sentences):
    text = "".join(sentences)
    assert tuple(text[s.start : s.end] for s in stream(text, TextRules())) == sentences


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Let me check.", ["Let me check."]),
        ("Sure!", ["Sure!"]),
        ("Sure. See you to", ["Sure."]),
        ("**One moment.** ", ["One moment."]),
        ("It is $4.75.", ["It is four dollars and seventy-five cents."]),
        ("It is 42. ", ["It is forty-two."]),
        ("Come at 5 p.m.", ["Come at five p.m."]),
        ("## Your bill\n", ["Your bill."]),
        ("It costs 4.", []),
        ("Ask Dr.", []),
        ("Ask Dr. ", []),
        ("1. ", []),
        ("Write to jo@acme.", []),
        ("It is <spell>A.", []),
        ("See you to", []),
        ("Hello there,", []),
    ],
)
def test_a_stall_speaks_only_complete_sentences(text, spoken):
    turn = segmenter()
    assert texts(turn.push(text) + turn.stall()) == spoken
    assert turn.stall() == []


def test_the_turn_goes_on_after_a_stall_and_a_flush():
    turn = segmenter()
    segments = turn.push("(Call us later.") + turn.stall() + turn.push(") See you to") + turn.stall()
    segments += turn.push("morrow") + turn.flush() + turn.push(". Bye now") + turn.end()
    assert texts(segments) == ["Call us later.", "See you tomorrow.", "Bye now."]
    assert "".join(turn.text[s.start : s.end] for s in segments) == turn.text


def test_release_gives_sentences_and_then_clauses():
    turn = segmenter()
    turn.push("Hello there. It shipped. If you want to follow it, open the")
    assert texts(turn.release()) == ["It shipped."]
    assert texts(turn.release()) == ["If you want to follow it."]
    assert turn.release() == []
    assert texts(turn.end()) == ["open the."]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rules", [{"language": "en"}, {}, SMALL_MODEL])
def test_saved_files_give_the_same_speech(newline, rules):
    expected = cut("\n\n".join(BOOK), live=False, **rules)
    for width in range(30, 101):
        saved = "\ufeff" + "\n\n".join(textwrap.fill(paragraph, width) for paragraph in BOOK) + "\n"
        assert cut(saved.replace("\n", newline), live=False, **rules) == expected, width


def test_an_amount_longer_than_a_segment_is_heard_only_at_its_end():
    text = "Your balance is $2,345,678.90 today."
    segments = split_text(text, TextRules(**SMALL_MODEL))
    assert len(segments) > 1
    assert {text[: s.heard(part / 20)].strip() for s in segments for part in range(21)} <= {
        " ".join(text.split()[:count]) for count in range(6)
    }


def test_words_point_into_the_original_text():
    text = "**Pay** $4.75, now 🎉"
    (segment,) = split_text(text, TextRules(language="en"))
    assert [text[word.start : word.end] for word in segment.words] == ["Pay", "$4.75,", "now"]
    (_, start, first), (_, second, third), (_, _, end) = segment.timings(3.0)
    assert (start, first, end) == (0, second, 3.0)
    assert third - second > 1.5
    assert [text[: segment.heard(part)] for part in (0, 0.5, 0.9, 1)] == ["", "**Pay", "**Pay** $4.75,", text]


def test_a_raw_segment_is_untouched():
    segment = raw_segment(" **4**  今 ")
    assert (segment.text, [word.spoken for word in segment.words]) == (" **4**  今 ", ["**4**", "今"])
