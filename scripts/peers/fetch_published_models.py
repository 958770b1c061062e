#!/usr/bin/env python3
"""Downloads, exports and quantises the ONNX models that compare_published.py runs.

    scripts/peers/fetch_published_models.py FOLDER

Each case is a NAME.npz of inputs, for the model NAME.onnx; "minilm@8" is more inputs for "minilm".
torchvision's networks have random weights. Needs torch, torchvision, transformers, timm, onnx and
onnxruntime; and for the GRU, tensorflow and tf2onnx.
"""

import importlib.util
import json
import os
import shutil
import sys

import numpy as np
import onnx
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

RANDOM = np.random.default_rng(0)
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."


def download(repository: str, path: str, name: str) -> None:
    shutil.copyfile(hf_hub_download(repository, path), f"{name}.onnx")


def text_encoders() -> None:
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "minilm")
    download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", "minilm-int8")
    optimised = optimize_model("minilm.onnx", "bert", num_heads=12, hidden_size=384)
    optimised.save_model_to_file("minilm-optimised.onnx")
    quantiser = MatMulNBitsQuantizer(onnx.load("minilm.onnx"))
    quantiser.process()
    quantiser.model.save_model_to_file("minilm-4bit.onnx")
    for kind in ["", "@8", "-int8", "-int8@8", "-optimised", "-4bit"]:
        ids = RANDOM.integers(1000, 9000, (1, 8 if "@" in kind else 128))
        np.savez(f"minilm{kind}", input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)


def voices() -> None:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    download("rhasspy/piper-voices", voice, "piper")
    with open(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")) as file:
        table = json.load(file)["phoneme_id_map"]
    ids = [i for phoneme in "^" + PHONEMES for i in table[phoneme] + table["_"]] + table["$"]
    np.savez("piper", input=[ids], input_lengths=[len(ids)], scales=np.array([0, 1, 0], "f"))
    for name, file_name in [("kokoro", "model"), ("kokoro-int8", "model_quantized")]:
        download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file_name}.onnx", name)
        ids = [0, 50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 0]
        np.savez(name, input_ids=[ids], style=np.zeros((1, 256), "f"), speed=np.ones(1, "f"))


class Outputs(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.network(x)
        return tuple(results[name] for name in self.names)


def with_statistics(network: torch.nn.Module) -> torch.nn.Module:
    """Without them, a random network's values fade or blow up."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        if hasattr(network, "transform"):
            network.backbone.train()(network.transform(torch.randn(4, 3, 300, 400))[0].tensors)
        else:
            network.train()(torch.randn(4, 3, 224, 224))
    return network


def export(name: str, network: torch.nn.Module, *shape: int) -> None:
    x = torch.randn(shape)
    options: dict = {"input_names": ["x"], "dynamo": False, "opset_version": 17}
    torch.onnx.export(network.eval(), (x,), f"{name}.onnx", **options)
    np.savez(name, x=x.numpy())


class Samples(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.rest = iter([{"x": torch.randn(1, 3, 224, 224).numpy()} for _ in range(3)])

    def get_next(self) -> dict | None:
        return next(self.rest, None)


def exported() -> None:
    models, detection = torchvision.models, torchvision.models.detection
    export("resnet50", with_statistics(models.resnet50()), 1, 3, 224, 224)
    quantization.quantize_static("resnet50.onnx", "resnet50-int8.onnx", Samples(), per_channel=True)
    shutil.copyfile("resnet50.npz", "resnet50-int8.npz")
    export("mobilenetv3", with_statistics(models.mobilenet_v3_large()), 1, 3, 224, 224)
    ssdlite = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    export("ssdlite", with_statistics(ssdlite), 1, 3, 320, 320)
    options = {"weights_backbone": None, "box_score_thresh": 0.01}
    faster = detection.fasterrcnn_mobilenet_v3_large_320_fpn(**options)
    export("faster-rcnn", with_statistics(faster), 1, 3, 300, 400)
    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export("whisper", Outputs(whisper, "last_hidden_state"), 1, 80, 3000)
    detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    export("detr", Outputs(detr, "logits", "pred_boxes"), 1, 3, 480, 640)


def from_keras() -> None:
    import keras
    import tensorflow as tf
    import tf2onnx

    gru = keras.layers.Bidirectional(keras.layers.GRU(24, return_sequences=True))
    network = keras.Sequential([keras.layers.Embedding(100, 16, mask_zero=True), gru])
    x = RANDOM.integers(0, 100, (3, 11), "i")
    network(x)
    signature = [tf.TensorSpec((None, None), tf.int32, name="x")]
    function = tf.function(lambda ids: network(ids))
    tf2onnx.convert.from_function(function, signature, opset=15, output_path="keras-gru.onnx")
    np.savez("keras-gru", x=x)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    text_encoders()
    voices()
    exported()
    if importlib.util.find_spec("tf2onnx"):
        from_keras()
    else:
        print("The GRU was skipped: it needs tensorflow and tf2onnx.")


if __name__ == "__main__":
    main()
