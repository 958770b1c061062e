"""The networks that time_zoo.py times, in PyTorch and with random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Network:
    model: nn.Module
    inputs: list[Tensor]
    # What the model gives is reduced to this tensor.
    pick: Callable[[Any], Tensor] = lambda y: y
    options: dict[str, Any] = field(default_factory=dict)
    # The older exporter cannot follow Transformers' models.
    needs_dynamo: bool = False


def pictures(batch: int, side: int) -> list[Tensor]:
    return [torch.randn(batch, 3, side, side)]


def classifier(name: str, side: int = 224, **options: Any) -> Network:
    return Network(torchvision.models.get_model(name, **options), pictures(64, side))


def segmenter(name: str, batch: int) -> Network:
    model = torchvision.models.get_model(name, weights_backbone=None)
    return Network(model, pictures(batch, 512), lambda y: y["out"])


def transformer(name: str, inputs: list[Tensor], **settings: Any) -> Network:
    import transformers

    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings))
    return Network(model, inputs, lambda y: y[0], needs_dynamo=True)


def bert() -> Network:
    lengths = torch.randint(200, 385, (32, 1))
    inputs = [torch.randint(30000, (32, 384)), (torch.arange(384) < lengths).long()]
    network = transformer("BertModel", inputs)
    network.model.pooler = None
    return network


def whisper() -> Network:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072, "decoder_layers": 1}
    heads = {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
    network = transformer("WhisperModel", [torch.randn(4, 80, 3000)], **sizes, **heads)
    network.model = network.model.encoder
    return network


def llama() -> Network:
    network = transformer(
        "LlamaModel",
        [torch.randint(32000, (1, 4096))],
        num_hidden_layers=4,
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=4096,
    )
    network.options = {"use_cache": False}
    return network


class UNet(nn.Module):
    """Four levels from 32 channels to 256, with group norms and bilinear upsampling."""

    def __init__(self, inputs: int = 3, width: int = 32) -> None:
        super().__init__()
        self.before = self.pair(inputs, width)
        self.inner = UNet(width, 2 * width) if width < 256 else None
        self.after = self.pair(3 * width, width) if width < 256 else None

    @staticmethod
    def pair(inputs: int, width: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in inputs, width:
            layers += nn.Conv2d(channels, width, 3, padding=1), nn.GroupNorm(8, width), nn.SiLU()
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        if self.inner is None or self.after is None:
            return x
        coarse = self.inner(functional.max_pool2d(x, 2))
        fine = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        return self.after(torch.cat([fine, x], 1))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + 0.1 * super().forward(x)


def edsr() -> Network:
    def conv(inputs: int = 48, outputs: int = 48) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    layers = [conv(inputs=3), *(Residual(conv(), nn.PReLU(48), conv()) for _ in range(8))]
    for _ in range(2):
        layers += conv(outputs=192), nn.PixelShuffle(2)
    return Network(nn.Sequential(*layers, conv(outputs=3)), pictures(8, 128))


class RetinaNet(nn.Module):
    """Up to its heads' scores and offsets."""

    def __init__(self) -> None:
        super().__init__()
        whole = torchvision.models.get_model("retinanet_resnet50_fpn_v2", weights_backbone=None)
        self.backbone, self.head = whole.backbone, whole.head

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), 2)


class Listener(nn.Module):
    """Two convolutions over a spectrogram, and three bidirectional GRUs."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(80, 256, 5, 2, 2), nn.ReLU(), nn.Conv1d(256, 256, 5, 2, 2), nn.ReLU()
        )
        self.recurrent = nn.GRU(256, 256, 3, batch_first=True, bidirectional=True)
        self.letters = nn.Linear(512, 29)

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(self.recurrent(self.front(x).transpose(1, 2))[0])


EXPORTED: dict[str, Callable[[], Network]] = {
    "convnext": lambda: classifier("convnext_tiny"),
    "efficientnet": lambda: classifier("efficientnet_b0"),
    "swin": lambda: classifier("swin_t"),
    "densenet": lambda: classifier("densenet121"),
    "resnext": lambda: classifier("resnext50_32x4d"),
    "regnet": lambda: classifier("regnet_y_1_6gf"),
    "shufflenet": lambda: classifier("shufflenet_v2_x1_0"),
    "deeplab": lambda: segmenter("deeplabv3_resnet50", 4),
    "unet": lambda: Network(nn.Sequential(UNet(), nn.Conv2d(32, 4, 1)), pictures(16, 256)),
    "bert": bert,
    "whisper": whisper,
    "llama": llama,
    "vgg": lambda: classifier("vgg16_bn"),
    "inception": lambda: classifier("inception_v3", 299, aux_logits=False, init_weights=False),
    "mnasnet": lambda: classifier("mnasnet1_0"),
    "mobilenetv3": lambda: classifier("mobilenet_v3_large"),
    "squeezenet": lambda: classifier("squeezenet1_1"),
    "lraspp": lambda: segmenter("lraspp_mobilenet_v3_large", 8),
    "retinanet": lambda: Network(RetinaNet(), pictures(4, 640)),
    "edsr": edsr,
    "gru": lambda: Network(Listener(), [torch.randn(16, 80, 800)]),
    "wav2vec": lambda: transformer(
        "Wav2Vec2Model",
        [torch.randn(8, 160000)],
        num_hidden_layers=4,
        apply_spec_augment=False,
        layerdrop=0.0,
    ),
    "segformer": lambda: transformer(
        "SegformerForSemanticSegmentation", pictures(8, 512), num_labels=19
    ),
}


class Gpt2Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.project(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(functional.gelu(self.widen(x), approximate="tanh"))


class Gpt2(nn.Module):
    """It gives a row of logits for each token."""

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.tokens = nn.Embedding(50304, width)
        self.positions = nn.Parameter(torch.randn(1024, width))
        self.blocks = nn.Sequential(*(Gpt2Block(width) for _ in range(12)), nn.LayerNorm(width))

    def forward(self, ids: Tensor) -> Tensor:
        features = self.blocks(self.tokens(ids) + self.positions)
        return functional.linear(features, self.tokens.weight).flatten(0, 1)


class DecodingBlock(nn.Module):
    """One of Llama 3.2 1B's, on one token, with a cache of 768 places."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(2048) for _ in range(2))
        self.qkv, self.mix = nn.Linear(2048, 3072, False), nn.Linear(2048, 2048, False)
        self.widen, self.narrow = nn.Linear(2048, 16384, False), nn.Linear(8192, 2048, False)
        self.register_buffer("keys", torch.randn(1, 8, 768, 64))
        self.register_buffer("values", torch.randn(1, 8, 768, 64))

    def forward(self, x: Tensor, position: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        heads = self.qkv(self.norms[0](x)).view(48, 64)
        self.keys.index_copy_(2, position, turn(heads[32:40]).view(1, 8, 1, 64))
        self.values.index_copy_(2, position, heads[40:].view(1, 8, 1, 64))
        is_past = (torch.arange(768, device=x.device) <= position)[None]
        queries = turn(heads[:32]).view(1, 8, 4, 64)
        attended = functional.scaled_dot_product_attention(queries, self.keys, self.values, is_past)
        x = x + self.mix(attended.reshape(1, -1))
        gate, up = self.widen(self.norms[1](x)).chunk(2, 1)
        return x + self.narrow(functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.norm = nn.Embedding(128256, 2048), nn.RMSNorm(2048)
        self.blocks = nn.ModuleList(DecodingBlock() for _ in range(16))

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        x = self.tokens(token)
        angles = position * 500000 ** (torch.arange(32, device=x.device) / -32)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)

        def turn(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, 1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], 1)

        for block in self.blocks:
            x = block(x, position, turn)
        return functional.linear(self.norm(x), self.tokens.weight).argmax(1)


def convnet() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in (1, 32), (32, 64):
        layers += nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        layers += nn.ReLU6(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10))


# Those that ferry builds from its own layers, by the names that `ferry time` has for them.
BUILT: dict[str, Callable[[], Network]] = {
    "lstm-train": lambda: Network(
        nn.LSTM(512, 512, 2, batch_first=True), [torch.randn(64, 128, 512)], lambda y: y[0]
    ),
    "gpt2-train": lambda: Network(Gpt2(), [torch.randint(50257, (16, 1024))]),
    "llama1b-decode": lambda: Network(Decoder(), [torch.tensor([7]), torch.tensor([512])]),
    "convnet-train": lambda: Network(convnet(), [torch.randn(128, 1, 28, 28)]),
    "resnet50-train": lambda: Network(torchvision.models.resnet50(), pictures(256, 224)),
    "vitb16-train": lambda: Network(torchvision.models.vit_b_16(), pictures(128, 224)),
    "resnet50-infer-1": lambda: Network(torchvision.models.resnet50(), pictures(1, 224)),
    "resnet50-infer-256": lambda: Network(torchvision.models.resnet50(), pictures(256, 224)),
}
