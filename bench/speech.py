"""Whisper as the judge of intelligibility, and sentences to judge. They are model-written and fit mini."""

import re
from functools import cache

import jiwer
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

JUDGE, JUDGE_RATE = "openai/whisper-base", 16_000
SENTENCES = [
    "Thank you for calling, how can I help you today?",
    "Your order has been shipped and will arrive soon.",
    "Please hold while I look up your account.",
    "I am sorry, I did not catch that.",
    "Would you like to speak to an agent?",
    "Your payment was received this morning.",
    "We are open from Monday to Friday.",
    "Can you tell me your date of birth?",
    "I have sent a message to your phone.",
    "Is there anything else I can do for you?",
    "The next available appointment is on Tuesday.",
    "Your new card should arrive next week.",
    "Let me transfer you to the billing team.",
    "That item is out of stock at the moment.",
    "Please say the name of the city again.",
    "Have a wonderful day, and goodbye.",
    "The river was cold after the long winter.",
    "She left her umbrella on the early train.",
    "A small dog was sleeping under the table.",
    "They painted the kitchen a bright yellow.",
    "Fresh bread tastes best with a little butter.",
    "The children walked home through the park.",
    "He forgot to lock the door last night.",
    "Our neighbors are moving to another town.",
    "The meeting ended earlier than we expected.",
    "Heavy rain is likely in the north tomorrow.",
    "I would rather read a book than watch the game.",
    "The old bridge was closed for repairs.",
    "Put the flowers in some water before you go.",
    "Nobody knew the answer to the last question.",
    "We watched the sun go down behind the hills.",
    "My sister is learning to play the piano.",
]


@cache
def _judge() -> tuple[WhisperProcessor, WhisperForConditionalGeneration]:
    return WhisperProcessor.from_pretrained(JUDGE), WhisperForConditionalGeneration.from_pretrained(JUDGE).eval()


def transcribe(samples: np.ndarray, rate: int) -> str:
    """`samples` are mono floats within ±1, at most 30 seconds of them."""
    processor, model = _judge()
    length = round(len(samples) * JUDGE_RATE / rate)
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    features = processor(resampled, sampling_rate=JUDGE_RATE, return_tensors="pt").input_features
    with torch.inference_mode():
        tokens = model.generate(features, language="en", task="transcribe")
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def word_error(references: list[str], transcripts: list[str]) -> float:
    """Over all the words together, ignoring case and punctuation."""
    words = ([re.sub(r"[^\w']+", " ", text.lower()).strip() for text in texts] for texts in (references, transcripts))
    return jiwer.wer(*words)
