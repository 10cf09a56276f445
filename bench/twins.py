"""The workloads written natively in PyTorch, to show it and ONNX Runtime at their best."""

import torch
import torchvision
from torch import nn
from workloads import VOCABULARY, Case


class LastStep(nn.Module):
    def forward(self, result: tuple[torch.Tensor, object]) -> torch.Tensor:
        return result[0][:, -1]


class AllSteps(nn.Module):
    def forward(self, result: tuple[torch.Tensor, object]) -> torch.Tensor:
        return result[0]


class MeanOverTime(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(1)


def mlp(inputs: int, width: int, classes: int) -> nn.Module:
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, classes))


def cnn() -> nn.Module:
    first = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(1600, 10))


def lstm() -> nn.Module:
    recurrent = nn.LSTM(64, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(VOCABULARY, 64), recurrent, LastStep(), nn.Linear(128, 2))


def resnet50() -> nn.Module:
    """Keras strides in a block's first 1x1 convolution, torchvision in its 3x3."""
    model = torchvision.models.resnet50()
    for stage in (model.layer2, model.layer3, model.layer4):
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    return model


def encoder() -> nn.Module:
    blocks = [
        nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", batch_first=True) for _ in range(6)
    ]
    return nn.Sequential(nn.Embedding(VOCABULARY, 384), *blocks, MeanOverTime(), nn.Linear(384, 2))


def with_plain_head(model: nn.Module, features: int) -> nn.Module:
    model.classifier = nn.Linear(features, 1000)
    return model


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 192, 16, 16)
        self.register_buffer("positions", torch.randn(1, 196, 192))
        blocks = [
            nn.TransformerEncoderLayer(192, 3, 768, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(12)
        ]
        self.rest = nn.Sequential(*blocks, nn.LayerNorm(192), MeanOverTime(), nn.Linear(192, 1000))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.rest(self.patches(x).flatten(2).transpose(1, 2) + self.positions)


def twice(inputs: int, filters: int) -> nn.Module:
    first, second = (nn.Conv2d(channels, filters, 3, padding=1) for channels in (inputs, filters))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class UnetLevel(nn.Module):
    """One resolution, with all the coarser ones inside it."""

    def __init__(self, inputs: int, filters: int) -> None:
        super().__init__()
        self.down, self.up = twice(inputs, filters), twice(2 * filters, filters)
        coarser = (UnetLevel if filters < 128 else twice)(filters, 2 * filters)
        enlarge = nn.ConvTranspose2d(2 * filters, filters, 2, 2)
        self.inner = nn.Sequential(nn.MaxPool2d(2), coarser, enlarge)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.down(x)
        return self.up(torch.cat([self.inner(skip), skip], 1))


def keywords() -> nn.Module:
    convolutions = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1))]
    for _ in range(4):
        convolutions += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 64, 1)]
    blocks = (nn.Sequential(one, nn.BatchNorm2d(64), nn.ReLU()) for one in convolutions)
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))


def waveform() -> nn.Module:
    """As an image of one row, for which the runtimes have their blocked layouts."""
    layers = [nn.Flatten(), nn.Unflatten(1, (1, 1, 16_000))]
    sizes = (1, 128, 80, 4), (128, 128, 3, 1), (128, 256, 3, 1), (256, 512, 3, 1)
    for inputs, filters, size, stride in sizes:
        layers += [nn.Conv2d(inputs, filters, (1, size), (1, stride)), nn.BatchNorm2d(filters)]
        layers += [nn.ReLU(), nn.MaxPool2d((1, 4))]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 35))


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.crosses = nn.ModuleList(nn.Linear(26 * 16, 26 * 16) for _ in range(3))
        self.deep = mlp(26 * 16, 256, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = first = self.embedding(tokens).flatten(1)
        for cross in self.crosses:
            x = first * cross(x) + x
        return self.deep(x)


def tagger() -> nn.Module:
    recurrent = nn.GRU(96, 96, 2, batch_first=True, bidirectional=True)
    return nn.Sequential(nn.Embedding(VOCABULARY, 96), recurrent, AllSteps(), nn.Linear(192, 17))


TWINS = {
    "tiny_mlp": lambda: mlp(16, 64, 4),
    "mlp": lambda: mlp(784, 512, 10),
    "cnn": cnn,
    "lstm": lstm,
    "mobilenet_v2": lambda: torchvision.models.mobilenet_v2(dropout=0.0),
    "resnet50": resnet50,
    "encoder": encoder,
    "mobilenet_v3": lambda: with_plain_head(torchvision.models.mobilenet_v3_large(), 960),
    "efficientnet_b0": torchvision.models.efficientnet_b0,
    "densenet121": torchvision.models.densenet121,
    "vit": Vit,
    "unet": lambda: nn.Sequential(UnetLevel(3, 16), nn.Conv2d(16, 2, 1)),
    "keywords": keywords,
    "waveform": waveform,
    "recommender": Recommender,
    "tagger": tagger,
    "identity": nn.Identity,
}


def twin(case: Case, channels_last: bool = True) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """The model and its batch, with images in either order in memory."""
    torch.manual_seed(0)
    model = TWINS[case.name]().train(case.train)
    x, y = map(torch.from_numpy, case.data())
    if x.ndim == 4:
        order = torch.channels_last if channels_last else torch.contiguous_format
        model = model.to(memory_format=order)
        x = x.permute(0, 3, 1, 2).contiguous(memory_format=order)
    return model, x, y.long()
