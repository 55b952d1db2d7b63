"""A Piper voice that also tells when each phone starts."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

from recipes.mini.spelling import characters

RATE, _HOP = 22_050, 256
# Preset: Piper's voice, and its length scale.
VOICES = {
    "john": ("en/en_US/john/medium/en_US-john-medium", 1.0),
    "linda": ("en/en_US/ljspeech/medium/en_US-ljspeech-medium", 1.0),
    "cori": ("en/en_GB/cori/high/en_GB-cori-high", 1.1),
}


class Teacher:
    """Speaks without noise, so that timing and melody follow from the text, which a small model can learn."""

    def __init__(self, name: str) -> None:
        path, self._length_scale = VOICES[name]
        self._config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{path}.onnx.json")).read_text())
        model = onnx.load(hf_hub_download("rhasspy/piper-voices", f"{path}.onnx"))
        self._vocoder = _Vocoder(model)
        durations = next(node.output[0] for node in model.graph.node if node.op_type == "Ceil")
        for value in (durations, self._vocoder.input):
            model.graph.value_info.append(onnx.helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, None))
        front = onnx.utils.Extractor(model).extract_model(
            ["input", "input_lengths", "scales"], [durations, self._vocoder.input]
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._front = onnxruntime.InferenceSession(front.SerializeToString(), options)
        self._phonemizer = EspeakPhonemizer()

    def speak(self, text: str) -> tuple[np.ndarray, list[tuple[str, float, int]]]:
        """The samples, and for each phone its label, its start in seconds and the character that it spells."""
        known = self._config["phoneme_id_map"]
        sentences = self._phonemizer.phonemize(self._config["espeak"]["voice"], text)
        symbols = [symbol for symbol in " ".join(map("".join, sentences)) if symbol in known]
        ids = np.array([phonemes_to_ids(symbols, known)])
        scales = np.array([0, self._length_scale, 0], np.float32)
        durations, latent = self._front.run(None, {"input": ids, "input_lengths": [ids.size], "scales": scales})
        # The ids are: start, blank, then each symbol and a blank, then end. A phone starts amid the blank before it.
        durations = durations.ravel()
        starts = (durations.cumsum() - durations / 2)[1:-2:2] * _HOP / RATE
        phones = _phones(symbols, starts.tolist())
        spelled = characters([label for label, _ in phones], text)
        timed = [(label, round(start, 3), at) for (label, start), at in zip(phones, spelled, strict=True)]
        return self._vocoder(latent), [phone for phone in timed if phone[0] != " "]


def _phones(symbols: list[str], starts: list[float]) -> list[tuple[str, float]]:
    """Stress joins the vowel after it, other marks the phone before them, and all punctuation is the pause `_`."""
    phones: list[tuple[str, float]] = []
    stress = None
    for symbol, start in zip(symbols, starts, strict=True):
        if symbol in "ˈˌ":
            stress = (symbol, start)
        elif symbol in ",.?!;: ":
            phones.append((" " if symbol == " " else "_", start))
        elif symbol.isalpha() and symbol not in "ːʲ":
            phones.append((symbol + "ˈ" * (stress[0] == "ˈ"), stress[1]) if stress else (symbol, start))
            stress = None
    return phones


class _Vocoder:
    """The convolutional end of Piper's graph, run by PyTorch, whose bfloat16 is several times as fast on some CPUs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        nodes = [node for node in model.graph.node if node.name.startswith("/dec/")]
        self.input = next(node.input[0] for node in nodes if node.op_type == "Conv")
        self._nodes = [(n, {a.name: onnx.helper.get_attribute_value(a) for a in n.attribute}) for n in nodes]
        used = {name for node in nodes for name in node.input}
        self._weights = {item.name: self._tensor(item) for item in model.graph.initializer if item.name in used}

    def _tensor(self, stored: onnx.TensorProto) -> torch.Tensor:
        return self._planar(torch.tensor(onnx.numpy_helper.to_array(stored)))

    def _planar(self, x: torch.Tensor) -> torch.Tensor:
        """oneDNN is fastest on two-dimensional convolutions with the channels last."""
        x = x.to(self._dtype)
        return x[:, :, None].contiguous(memory_format=torch.channels_last) if x.ndim == 3 else x

    @torch.inference_mode()
    def __call__(self, latent: np.ndarray) -> np.ndarray:
        length = latent.shape[2]
        padded = F.pad(torch.from_numpy(latent), (0, -length % 16))  # few shapes, so that oneDNN reuses its kernels
        values = {**self._weights, self.input: self._planar(padded)}
        for node, given in self._nodes:
            inputs = [values[name] for name in node.input]
            match node.op_type:
                case "Conv" | "ConvTranspose":
                    convolve = F.conv2d if node.op_type == "Conv" else F.conv_transpose2d
                    stride, padding, dilation = given["strides"][0], given["pads"][0], given["dilations"][0]
                    result = convolve(*inputs, stride=(1, stride), padding=(0, padding), dilation=(1, dilation))
                case "LeakyRelu":
                    result = torch.maximum(inputs[0], inputs[0] * given["alpha"])
                case "Constant":
                    result = self._tensor(given["value"])
                case operator:
                    result = getattr(torch, operator.lower())(*inputs)
            values[node.output[0]] = result
        return result.float().numpy().ravel()[: length * _HOP]
