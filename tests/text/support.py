from voxtral_rt.text import Segmenter, TextRules, split_text

LANGUAGES = ("en", "fr", "es", "de", "it", "pt", "nl", "ar", "hi")
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ ,.?!;:'-"
SMALL_MODEL = {"max_segment_chars": 56, "languages": ["en"], "alphabet": LETTERS}


def texts(segments):
    return [segment.text for segment in segments]


def cut(text, language=None, live=True, **rules):
    return texts(split_text(text, TextRules(language=language, **rules), live=live))


def said(text, language=None, **rules):
    return " ".join(cut(text, language, live=False, **rules))


def stream(tokens, rules, live=True):
    segmenter = Segmenter(rules, live=live)
    return [segment for token in tokens for segment in segmenter.push(token)] + segmenter.end()
