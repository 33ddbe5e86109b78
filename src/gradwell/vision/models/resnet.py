"""The published residual networks, and their weights for ImageNet's 1,000 classes.

The files' names are those that torchvision 0.29.1 records.
"""

from __future__ import annotations

from gradwell.vision.models.pretrained import Weights, WeightsEnum
from gradwell.vision.models.registry import register
from gradwell.vision.models.residual import BasicBlock as BasicBlock
from gradwell.vision.models.residual import Bottleneck as Bottleneck
from gradwell.vision.models.residual import ResNet
from gradwell.vision.models.residual import conv1x1 as conv1x1
from gradwell.vision.models.residual import conv3x3 as conv3x3

__all__ = [
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights",
    "ResNet",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "ResNet152_Weights",
    "Wide_ResNet50_2_Weights",
    "Wide_ResNet101_2_Weights",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext101_32x8d",
    "resnext101_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]  # fmt: skip


class ResNet18_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet18-f37072fd.pth")
    DEFAULT = IMAGENET1K_V1


class ResNet34_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet34-b627a593.pth")
    DEFAULT = IMAGENET1K_V1


class ResNet50_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet50-0676ba61.pth")
    IMAGENET1K_V2 = Weights("resnet50-11ad3fa6.pth", 232)
    DEFAULT = IMAGENET1K_V2


class ResNet101_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet101-63fe2227.pth")
    IMAGENET1K_V2 = Weights("resnet101-cd907fc2.pth", 232)
    DEFAULT = IMAGENET1K_V2


class ResNet152_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnet152-394f9c45.pth")
    IMAGENET1K_V2 = Weights("resnet152-f82ba261.pth", 232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt50_32X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnext50_32x4d-7cdf4587.pth")
    IMAGENET1K_V2 = Weights("resnext50_32x4d-1a0047aa.pth", 232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt101_32X8D_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnext101_32x8d-8ba56ff5.pth")
    IMAGENET1K_V2 = Weights("resnext101_32x8d-110c445d.pth", 232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt101_64X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("resnext101_64x4d-173b62eb.pth", 232)
    DEFAULT = IMAGENET1K_V1


class Wide_ResNet50_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("wide_resnet50_2-95faca4d.pth")
    IMAGENET1K_V2 = Weights("wide_resnet50_2-9ba9bcbe.pth", 232)
    DEFAULT = IMAGENET1K_V2


class Wide_ResNet101_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("wide_resnet101_2-32ee1156.pth")
    IMAGENET1K_V2 = Weights("wide_resnet101_2-d733dc28.pth", 232)
    DEFAULT = IMAGENET1K_V2


resnet18 = register(ResNet18_Weights, ResNet, block=BasicBlock, layers=(2, 2, 2, 2))
resnet34 = register(ResNet34_Weights, ResNet, block=BasicBlock, layers=(3, 4, 6, 3))
resnet50 = register(ResNet50_Weights, ResNet, block=Bottleneck, layers=(3, 4, 6, 3))
resnet101 = register(ResNet101_Weights, ResNet, block=Bottleneck, layers=(3, 4, 23, 3))
resnet152 = register(ResNet152_Weights, ResNet, block=Bottleneck, layers=(3, 8, 36, 3))
resnext50_32x4d = register(
    ResNeXt50_32X4D_Weights, ResNet, block=Bottleneck, layers=(3, 4, 6, 3), groups=32, width_per_group=4
)
resnext101_32x8d = register(
    ResNeXt101_32X8D_Weights, ResNet, block=Bottleneck, layers=(3, 4, 23, 3), groups=32, width_per_group=8
)
resnext101_64x4d = register(
    ResNeXt101_64X4D_Weights, ResNet, block=Bottleneck, layers=(3, 4, 23, 3), groups=64, width_per_group=4
)
wide_resnet50_2 = register(
    Wide_ResNet50_2_Weights, ResNet, block=Bottleneck, layers=(3, 4, 6, 3), width_per_group=128
)
wide_resnet101_2 = register(
    Wide_ResNet101_2_Weights, ResNet, block=Bottleneck, layers=(3, 4, 23, 3), width_per_group=128
)
