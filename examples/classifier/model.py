"""The example's model, which knows nothing of Hazcat.

It is a ResNet-18 with seeded random weights: it costs what a trained one does, and needs no download.
"""

import numpy as np
import torch
from torch import Tensor, nn

CLASSES = 10
SIDE = 224
PICTURES = 8


def picture(index: int, height: int) -> Tensor:
    """The frame that the Rust camera draws."""
    y, x, channel = np.ogrid[:height, : height * 16 // 9, :3]
    stripes = (x * (index + 1) + y * (channel + 1)) >> (index % 4 + channel)
    return torch.from_numpy(stripes.astype(np.uint8))


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.skip = (
            convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


def prepare(frame: Tensor, out: Tensor) -> Tensor:
    """Resizes and normalises a frame, into the network's input."""
    planes = frame.float().permute(2, 0, 1)[None]
    small = nn.functional.interpolate(planes, (SIDE, SIDE), mode="bilinear")
    return torch.sub(small / 127.5, 1, out=out)


class Classifier:
    """Gives a score for each class to a frame on its device."""

    @torch.inference_mode()
    def __init__(self, device: str) -> None:
        torch.manual_seed(1)
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        network = nn.Sequential(
            convolution(3, 64, 7, 2),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            *map(Block, widths, widths[1:]),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(512, CLASSES),
        )
        self.network = network.eval().to(device)
        self.input = torch.zeros(1, 3, SIDE, SIDE, device=device)
        self.output: Tensor = self.network(self.input)
        # Launching its kernels one by one would take longer than they run.
        self.graph = torch.cuda.CUDAGraph() if device == "cuda" else None
        if self.graph:
            with torch.cuda.graph(self.graph):
                self.output = self.network(self.input)

    def __call__(self, frame: Tensor) -> list[float]:
        self.start(frame)
        return self.scores()

    @torch.inference_mode()
    def start(self, frame: Tensor | None = None) -> None:
        """Queues the work on a frame, or else on what is in `input`."""
        if frame is not None:
            prepare(frame, self.input)
        if self.graph:
            self.graph.replay()
        else:
            self.output = self.network(self.input)

    def scores(self) -> list[float]:
        """Waits for that work."""
        return list(self.output[0].tolist())
