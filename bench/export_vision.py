"""Writes torchvision's models as ONNX, with random weights: export_vision.py FOLDER NAME...

A program apart from the bench, as it runs under whichever Python has torchvision."""

import inspect
import sys
import warnings
from pathlib import Path

import torch
import torchvision

IMAGE = (1, 3, 224, 224)
OPSET = 17


class UNet(torch.nn.Module):  # type: ignore[misc]
    """Two 3x3 convolutions on the way down and two on the way up, at each of these widths."""

    def __init__(self, channels: int, widths: list[int]) -> None:
        super().__init__()
        width, *deeper = widths
        self.down = self.convolutions(channels, width)
        self.below = None
        if deeper:
            grow = torch.nn.ConvTranspose2d(deeper[0], width, 2, stride=2)
            self.below = torch.nn.Sequential(torch.nn.MaxPool2d(2), UNet(width, deeper), grow)
            self.up = self.convolutions(2 * width, width)

    @staticmethod
    def convolutions(channels: int, width: int) -> "torch.nn.Module":
        layer = torchvision.ops.Conv2dNormActivation
        return torch.nn.Sequential(layer(channels, width), layer(width, width))

    def forward(self, x: "torch.Tensor") -> "torch.Tensor":
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1)) if self.below else x


OTHER_MODELS = {
    "unet": lambda: torch.nn.Sequential(UNet(3, [16, 32, 64, 128, 256]), torch.nn.Conv2d(16, 2, 1)),
    "vit_tiny": lambda: torchvision.models.VisionTransformer(224, 16, 12, 3, 192, 768),
}


def with_lively_weights(name: str) -> "torch.nn.Module":
    """As initialised, several families shrink every image to one answer, on which a wrong result would pass."""
    torch.manual_seed(0)
    model = OTHER_MODELS[name]() if name in OTHER_MODELS else torchvision.models.get_model(name)
    for parameter in model.parameters():
        if parameter.dim() > 1 and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
        if hasattr(module, "layer_scale"):
            torch.nn.init.uniform_(module.layer_scale, 0.1, 0.5)
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        with torch.no_grad():
            model.train()(torch.randn(2, *IMAGE[1:]))
    return model.eval()


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    by_tracing = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    folder = Path(sys.argv[1])
    for name in sys.argv[2:]:
        partial = folder / f"{name}.partial"
        torch.onnx.export(
            with_lively_weights(name), torch.randn(IMAGE), str(partial), opset_version=OPSET, **by_tracing
        )
        partial.replace(folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
