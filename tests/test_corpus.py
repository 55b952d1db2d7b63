import json

import numpy as np
import pytest
import soundfile

from voxtral_rt.corpus import read_corpus
from voxtral_rt.errors import CorpusError

ROWS = ['a|"Come in," said Dr. Müller|"Come in," said Doctor Müller', 'b|He paid "5 dollars.']


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wavs").mkdir()
    for name in "ab":
        soundfile.write(tmp_path / f"wavs/{name}.wav", np.full(4000, 0.1), 22050)
    return tmp_path


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r"), ("", " \n")])
def test_ljspeech_rows_as_people_save_them(folder, mark, end):
    (folder / "metadata.csv").write_bytes((mark + end.join([ROWS[0], "", ROWS[1], ""])).encode())
    assert [(row.audio.name, row.text, row.normalised, row.line) for row in read_corpus(folder)] == [
        ("a.wav", '"Come in," said Dr. Müller', '"Come in," said Doctor Müller', 1),
        ("b.wav", 'He paid "5 dollars.', None, 3),
    ]


def test_json_lines(folder):
    rows = [
        {"audio": "wavs/a.wav", "text": "One\u2028two", "speaker": 7, "duration": 1, "phones": [["w", 0, 0]]},
        {"audio": str(folder / "wavs/b.wav"), "text": "3", "normalised": "three"},
    ]
    text = "\ufeff" + "\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (folder / "list.jsonl").write_bytes(text.encode())
    first, second = read_corpus(folder / "list.jsonl")
    assert (first.text, first.speaker, first.phones) == ("One two", "7", [("w", 0.0, 0)])
    assert (second.audio, second.speaker, second.normalised) == (folder / "wavs/b.wav", "speaker", "three")


def test_phones_in_another_form_are_ignored_like_any_other_field(folder):
    rows = [{"audio": "wavs/a.wav", "text": "Hi.", "phones": phones} for phones in ("HH AY", ["h", "aɪ"])]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [row.phones for row in read_corpus(folder)] == [None, None]


def test_accents_are_composed_as_in_text_that_is_served(folder):
    (folder / "metadata.csv").write_text("a|Cafe\u0301 2|Cafe\u0301 deux", encoding="utf-8")
    assert [(row.text, row.normalised) for row in read_corpus(folder)] == [("Caf\xe9 2", "Caf\xe9 deux")]


def test_every_bad_row_is_reported_with_its_line(folder):
    (folder / "wavs/page.wav").write_text("<html>")
    rows = [
        ('{"audio": "wavs/a.wav", "text": "Fine."}', None),
        ('{"audio": "wavs/none.wav", "text": "x"}', "there is no file"),
        ('{"audio": "wavs/a.wav", "text": " "}', "the text is empty"),
        ('{"audio": "wavs/a.wav"}', "field `text`"),
        ('{"audio": "wavs/page.wav", "text": "x"}', "cannot be read as audio"),
        ('{"audio": "wavs/a.wav", "text": "x\\u0000"}', "control character"),
        ("{audio}", "malformed"),
        (json.dumps({"audio": "A transcript in the wrong column. " * 9, "text": "a.wav"}), "there is no file"),
    ]
    (folder / "metadata.jsonl").write_text("\n".join(row for row, _ in rows))
    with pytest.raises(CorpusError, match="has 7 bad rows") as caught:
        read_corpus(folder)
    for number, line in enumerate(str(caught.value).splitlines()[1:], 2):
        assert line.startswith(f"  line {number}: ") and rows[number - 1][1] in line


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROWS[0].encode("cp1252"), "not UTF-8"),
        (ROWS[0].encode("utf-16"), "not UTF-8"),
        (b"a,Hello", r"line 1: expected ID\|text"),
        (b"\n", "has no rows"),
    ],
)
def test_a_list_that_cannot_be_read_names_the_cause(folder, content, cause):
    (folder / "metadata.csv").write_bytes(content)
    with pytest.raises(CorpusError, match=cause):
        read_corpus(folder)


def test_a_folder_without_a_list(folder):
    with pytest.raises(CorpusError, match=r"metadata\.jsonl or metadata\.csv"):
        read_corpus(folder)
