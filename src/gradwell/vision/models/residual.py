"""Residual networks (He and others, 2015), and the two blocks that they are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell import nn
from gradwell.core.tensor import Tensor

Norm = Callable[[int], nn.Module]


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """Adds a branch to its input, or to `downsample` of it. The branch is conv1, bn1, conv2 and so on."""

    expansion: int
    _relu_after: int  # its place among the children, which programs slice

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        convolutions = self._convolutions(inplanes, planes, stride, groups, base_width, dilation)
        for number, convolution in enumerate(convolutions, 1):
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", (norm_layer or nn.BatchNorm2d)(convolution.out_channels))
            if number == self._relu_after:
                self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    @staticmethod
    def _convolutions(
        inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int
    ) -> list[nn.Conv2d]:
        raise NotImplementedError

    def _joined(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions."""

    expansion, _relu_after = 1, 1

    @staticmethod
    def _convolutions(
        inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int
    ) -> list[nn.Conv2d]:
        if (groups, width) != (1, 64):
            raise ValueError(f"A BasicBlock has groups=1 and base_width=64, not {groups} and {width}.")
        if dilation != 1:
            raise NotImplementedError("BasicBlock: the argument `dilation` isn't supported.")
        return [conv3x3(inputs, planes, stride), conv3x3(planes, planes)]

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    """A 3x3 convolution on few channels, between two of 1x1. The 3x3 has the stride."""

    expansion, _relu_after = 4, 3

    @staticmethod
    def _convolutions(
        inputs: int, planes: int, stride: int, groups: int, width: int, dilation: int
    ) -> list[nn.Conv2d]:
        neck = planes * width // 64 * groups
        return [
            conv1x1(inputs, neck),
            conv3x3(neck, neck, stride, groups, dilation),
            conv1x1(neck, planes * 4),
        ]

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(self.bn3(self.conv3(narrow)), x)


class ResNet(nn.Module):
    """A stem, four stages of `layers` blocks, and a linear layer on the mean of the last.

    zero_init_residual: each block starts as the identity.
    replace_stride_with_dilation: for each of the last three stages, whether it keeps the picture's size.
    """

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilates = [False] * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(layers) != 4 or len(dilates) != 3:
            raise ValueError(
                f"A ResNet takes 4 layers and 3 choices of dilation, not {layers} and {dilates}."
            )
        self._norm_layer, self.groups, self.base_width = norm_layer or nn.BatchNorm2d, groups, width_per_group
        self.inplanes, self.dilation = 64, 1  # of the stage that is made next
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << stage, count, 2 if stage else 1, dilate)
            for stage, (count, dilate) in enumerate(zip(layers, [False, *dilates]))
        )
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(self.inplanes, num_classes)
        for each in self.modules():
            if isinstance(each, nn.Conv2d):
                nn.init.kaiming_normal_(each.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(each, _Block):
                last = each.bn3 if isinstance(each, Bottleneck) else each.bn2
                if last.weight is not None:
                    nn.init.zeros_(last.weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """One stage. Subclasses of torchvision's network call it by this name."""
        inputs, self.inplanes = self.inplanes, planes * block.expansion
        dilations = [self.dilation] + [self.dilation * (stride if dilate else 1)] * blocks
        stride, self.dilation = 1 if dilate else stride, dilations[-1]
        shortcut = None
        if (stride, inputs) != (1, self.inplanes):
            shortcut = nn.Sequential(conv1x1(inputs, self.inplanes, stride), self._norm_layer(self.inplanes))
        starts = [(inputs, planes, stride, shortcut)] + [(self.inplanes, planes, 1, None)] * (blocks - 1)
        return nn.Sequential(
            *(
                block(*start, self.groups, self.base_width, each, self._norm_layer)
                for start, each in zip(starts, dilations)
            )
        )

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)
