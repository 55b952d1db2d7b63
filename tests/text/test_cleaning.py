import pytest

from tests.text.support import SMALL_MODEL, cut, said, stream
from voxtral_rt.errors import InvalidOptionError, InvalidTextError
from voxtral_rt.text import TextRules, spell

CASES = {
    "one terminator": [
        ("Merci et bonne journée", "Merci et bonne journée."),
        ("Salut, tout va bien ?", "Salut, tout va bien?"),
        ("Really?!?! Yes!!!", "Really? Yes!"),
        ("Here it is:", "Here it is."),
        ("Non lo so…", "Non lo so."),
        ("Well... maybe not", "Well, maybe not."),
        ("आप कैसे हैं", "आप कैसे हैं।"),
        ("هل أنت جاهز؟", "هل أنت جاهز؟"),
        ("¿Cómo está?", "¿Cómo está?"),
    ],
    "quotes": [
        ("'Patience pays off.'", "Patience pays off."),
        ("“It’s the dogs’ bowl.”", "It's the dogs' bowl."),
        ("'It pays', she said", "It pays, she said."),
        ("« C'est l'été ! »", "C'est l'été!"),
        ("„Guten Tag“, sagte er.", "Guten Tag, sagte er."),
        ("Kom 's ochtends", "Kom 's ochtends."),
        ('See "Room 5" now', "See Room 5 now."),
    ],
    "emoji and symbol runs": [
        ("Booked 🎉🎉 #@%^", "Booked."),
        ("Great 👨‍👩‍👧 👍🏽 🇫🇷 ❤️ work :)", "Great work."),
        ("Total 💰$5 or 5 €🎉", "Total $5 or 5 €."),
        ("A\x00 soft\u00adhy\u200dphen and\ttab", "A softhyphen and tab."),
    ],
    "markup": [
        ("Open `notes.txt` **now**.", "Open notes.txt now."),
        ("## Steps\n- Pay\n- Go home\nThat is all", "Steps. Pay. Go home. That is all."),
        ("Do this:\n1. Pay the bill\n2. Leave", "Do this: 1. Pay the bill. 2. Leave."),
        ("See [the docs, here](https://a.example/b_(c)) ![a cat](c.png)", "See the docs, here a cat."),
        ("| Plan | Price |\n|---|:-:|\n| Basic | Low |", "Plan, Price. Basic, Low."),
        ("```python\nimport this\n```\nDone now", "import this. Done now."),
        ("> quoted and\n> wrapped", "quoted and wrapped."),
        ("<b>Bold</b> __and__ ~~gone~~ snake_case &eacute;", "Bold and gone snake case é."),
        ("**never closed [nor this `nor this", "never closed nor this nor this."),
        ("Name: Jane Doe-Smithson the Third\nCity: Leeds", "Name: Jane Doe-Smithson the Third. City: Leeds."),
    ],
    "shouting": [
        ("PLEASE HOLD THE LINE.", "Please hold the line."),
        ("Do NOT tell the FBI or NASA about HTML.", "Do not tell the FBI or NASA about HTML."),
        ("I'M SENDING AN SMS", "I'm sending an SMS."),
        ("VEUILLEZ PATIENTER", "Veuillez patienter."),
        ("Henry VIII", "Henry VIII."),
    ],
    "dashes": [
        ("Tea - enjoy", "Tea, enjoy."),
        ("It—the well-known one—left (at last).", "It, the well-known one, left, at last."),
        ("Take 5 - 3", "Take 5 - 3."),
    ],
}


@pytest.mark.parametrize(("text", "spoken"), [case for cases in CASES.values() for case in cases])
def test_cleaning(text, spoken):
    assert said(text) == spoken


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [
        ("en", "Tea & cake - enjoy.", "Tea and cake, enjoy."),
        ("en", "So 2+2=4, yes/no", "So two plus two equals four, yes slash no."),
        ("en", "Press # or * now", "Press hash or star now."),
        ("en", "Mail jo_b@acme.com.", "Mail jo underscore b at acme dot com."),
        ("en", "See https://acme.com/help, in C++", "See acme dot com slash help, in C plus plus."),
        ("fr", "Thé & café", "Thé et café."),
        ("de", "Tee + Kuchen", "Tee plus Kuchen."),
    ],
)
def test_symbols_are_said_in_the_language(language, text, spoken):
    assert said(text, language) == spoken


@pytest.mark.parametrize(
    "text", ["", " \n\t", "???", "🎉", "---\n***", "…", "\ufeff", "<br>", "''", "<spell> </spell>"]
)
def test_nothing_to_say_gives_no_segments(text):
    assert cut(text, "en") == []


@pytest.mark.parametrize("text", ["今天天气很好。", "Say привет", "Γειά σου", "שלום", "안녕", "สวัสดี", "வணக்கம்"])
def test_an_unsupported_script_is_refused(text):
    with pytest.raises(InvalidTextError, match=r"cannot say .* at offset \d+: it speaks only en, fr"):
        cut(text)


def test_a_lone_surrogate_is_refused():
    with pytest.raises(InvalidTextError, match="U\\+D83D"):
        cut("Hello \ud83d there")


def test_styled_and_decomposed_letters_are_normalised():
    assert said("𝐁𝐨𝐥𝐝 ﬁsh cafe\u0301 π") == "Bold fish café pi."


def test_the_alphabet_spells_out_and_folds():
    assert said("Café Straße: 50% & 24/7", **SMALL_MODEL) == "Cafe Strasse: fifty percent and twenty-four slash seven."


@pytest.mark.parametrize(("text", "name"), [("Pay ¥5", "YEN SIGN"), ("A schwa ə", "SCHWA"), ("Hi नमस्ते", "DEVANAGARI")])
def test_the_alphabet_refuses_by_name(text, name):
    with pytest.raises(InvalidTextError, match=name):
        cut(text, **SMALL_MODEL)


def test_the_lexicon_takes_whole_words_and_the_longest_entry():
    lexicon = {
        "sql": "sequel",
        "SQL Server": "sequel server 2",
        "US": "you ess",
        "Yahoo! Mail": "ya hoo mail",
        "東京": "Tokyo",
    }
    text = "Try Yahoo! Mail, **SQL** Server, Sql and sqlite in the US, for us in 東京."
    spoken = "Try ya hoo mail, sequel server two, sequel and sqlite in the you ess, for us in Tokyo."
    assert said(text, "en", lexicon=lexicon) == spoken


def test_a_lexicon_entry_may_end_a_sentence():
    assert (
        said("Ask Dr. Wu at Yahoo! Now.", lexicon={"Dr.": "Doctor", "Yahoo!": "yahoo"})
        == "Ask Doctor Wu at yahoo! Now."
    )


def test_spelling():
    assert said(f"It is {spell('ab-1. 2')}, thanks", "en") == "It is A, B, dash, one, dot, two, thanks."
    assert said(f"C'est {spell('é7')}", "fr") == "C'est É, sept."
    assert said(f"It is {spell('bw4')}", **SMALL_MODEL) == "It is bee, double you, four."
    with pytest.raises(InvalidTextError, match="1 to 200"):
        spell("a" * 201)


@pytest.mark.parametrize(
    "options",
    [
        {"language": "zh"},
        {"language": ""},
        {"language": "fr", "languages": ["en"]},
        {"lexicon": {"a": ""}},
        {"lexicon": {1: "a"}},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(InvalidOptionError, match=next(iter(options))):
        TextRules(**options)


def test_terminal_codes_are_silent_however_the_tokens_are_cut():
    text = "\x1b[1mDr. Wu\x1b[0m paid \x1b[38;5;2m$4.75\x1b[m.\x1b[K It \x1b[31mfailed.\x1b(B\x1b[0m Try again\x1b["
    segments = stream(text, TextRules(language="en"))
    assert [s.text for s in segments] == ["Dr. Wu paid four dollars and seventy-five cents.", "It failed. Try again."]
    assert segments == stream([text], TextRules(language="en"))
    assert [text[word.start : word.end] for word in segments[1].words] == ["It", "failed.", "Try", "again"]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Ask Dr. Wu, Mr Lee or Mrs. Ray", "Ask Doctor Wu, Mister Lee or Missus Ray."),
        ("E.g. tea, milk, etc. Then pay", "For example tea, milk, et cetera. Then pay."),
        ("At 2 Elm Dr. West in St. Louis", "At two Elm Drive West in Saint Louis."),
        ("On Main St., apt. 4, i.e., here", "On Main Street, apartment four, that is, here."),
        (
            "From 9 a.m. to 5pm. Or 6:30 P.M. Then rest",
            "From nine ay em to five pee em. Or six thirty pee em. Then rest.",
        ),
        ("That is apt. Try Elm Dr. now, Mrsa", "That is apt. Try Elm Dr. now, Mrsa."),
    ],
)
def test_a_small_model_gets_abbreviations_written_out_where_they_have_one_reading(text, spoken):
    assert said(text, **SMALL_MODEL) == spoken


def test_a_lexicon_outranks_an_expansion_and_a_full_model_gets_none():
    assert said("Ask Dr. Wu", **SMALL_MODEL, lexicon={"Dr.": "Doc"}) == "Ask Doc Wu."
    assert said("Ask Dr. Wu", "en") == "Ask Dr. Wu."
