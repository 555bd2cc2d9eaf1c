"""timm networks as feature extractors."""

import logging
from typing import Any

import huggingface_hub.constants
import timm
import torch

from crowdzoo.errors import CrowdzooError


def pretrained_record(name: str) -> Any:
    """timm's record of a backbone's weights, with their normalisation."""
    # Only registered names: timm would fetch a model named hf-hub:..., even for a config from a stranger.
    if ":" in name or not timm.is_model(name):
        raise CrowdzooError(f"timm has no backbone called {name!r}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise CrowdzooError(f"timm has no weights called {name!r}") from error


def build_backbone(
    name: str, *, imagenet: bool, strides: tuple[int, ...] = (8, 16)
) -> tuple[torch.nn.Module, list[int]]:
    """The module, which returns a map per stride, and the channels of each."""
    stages = _stages(name, strides)
    backbone = create_model(name, pretrained=imagenet, features_only=True, out_indices=stages)
    if hasattr(backbone, "blocks") and "stage" in backbone.feature_info.info[stages[-1]]:
        # MobileNets and EfficientNets would still run the stages that nothing reads.
        backbone.blocks = backbone.blocks[: backbone.feature_info.get("stage", stages[-1])]
    return backbone, backbone.feature_info.channels()


def create_model(name: str, *, pretrained: bool, **options: Any) -> Any:
    if pretrained:
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    log = logging.getLogger("timm")
    level = log.level
    log.setLevel(logging.ERROR)  # it warns that the classifier's weights go unused
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the Hub client's errors share no base
        raise CrowdzooError(f"Could not get the ImageNet weights of {name}: {error}") from error
    finally:
        log.setLevel(level)


def _stages(name: str, strides: tuple[int, ...]) -> tuple[int, ...]:
    unsuitable = f"{name} cannot be a backbone: it must give maps at strides {strides} for any image size"
    try:
        with torch.device("meta"):
            probe = timm.create_model(name, features_only=True).eval()
            maps = probe(torch.empty(1, 3, 64, 96))
    except (RuntimeError, AssertionError) as error:
        raise CrowdzooError(unsuitable) from error
    sizes = {tuple(features.shape[2:]): index for index, features in enumerate(maps)}
    if any((64 // stride, 96 // stride) not in sizes for stride in strides):
        raise CrowdzooError(unsuitable)
    return tuple(sizes[64 // stride, 96 // stride] for stride in strides)
