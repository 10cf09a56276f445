"""The workloads written natively in PyTorch, to show it and ONNX Runtime at their best."""

import torch
import torchvision
from torch import nn
from workloads import VOCABULARY, Case


class LastStep(nn.Module):
    def forward(self, result: tuple[torch.Tensor, object]) -> torch.Tensor:
        return result[0][:, -1]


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


TWINS = {
    "tiny_mlp": lambda: mlp(16, 64, 4),
    "mlp": lambda: mlp(784, 512, 10),
    "cnn": cnn,
    "lstm": lstm,
    "mobilenet_v2": lambda: torchvision.models.mobilenet_v2(dropout=0.0),
    "resnet50": resnet50,
    "encoder": encoder,
    "identity": nn.Identity,
}


def twin(case: Case) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """The model and its batch. Images have their channels last in memory, which is the faster."""
    model = TWINS[case.name]().train(case.train)
    x, y = map(torch.from_numpy, case.data())
    if x.ndim == 4:
        model, x = model.to(memory_format=torch.channels_last), x.permute(0, 3, 1, 2)
    return model, x, y.long()
