"""Text in, segments that the model can say out. Synchronous, with no clock: the session decides when to ask."""

from voxtral_rt.text.rules import TextRules
from voxtral_rt.text.segment import Boundary, Segment, Word, raw_segment
from voxtral_rt.text.segmenter import Segmenter, split_text
from voxtral_rt.text.symbols import spell

__all__ = ["Boundary", "Segment", "Segmenter", "TextRules", "Word", "raw_segment", "spell", "split_text"]
