"""A second look at the picture, at half size, through an ImageNet network that training leaves alone.

A trunk trained on crowds forgets what else the world holds, and sees too little of a nearby person.
"""

from torch import Tensor, nn

from crowdzoo.nets.backbones import build_backbone
from crowdzoo.nets.layers import Residual, doubled, starting_at_zero

_WIDTH = 128
_DROPOUT = 0.2  # a few hundred training images are easily told apart by these features


class Context(nn.Module):
    def __init__(self, backbone: str, channels: int, *, imagenet: bool) -> None:
        super().__init__()
        self.backbone, (middle, deep) = build_backbone(backbone, imagenet=imagenet, strides=(16, 32))
        self.deep = nn.Sequential(nn.Dropout2d(_DROPOUT), nn.Conv2d(deep, _WIDTH, 1), Residual(_WIDTH))
        self.middle = nn.Sequential(nn.Dropout2d(_DROPOUT), nn.Conv2d(middle, _WIDTH, 1))
        self.own = nn.Conv2d(channels, _WIDTH, 3, stride=2, padding=1)
        self.mix = nn.Sequential(
            nn.ReLU(inplace=True), Residual(_WIDTH), starting_at_zero(nn.Conv2d(_WIDTH, channels, 1))
        )
        self.refine = Residual(channels)

    def forward(self, normalised: Tensor, coarse: Tensor) -> Tensor:
        """The trunk's map at stride 16, with the context added."""
        middle, deep = self.backbone(nn.functional.avg_pool2d(normalised, 2))
        mixed = self.mix(_add_doubled(self.own(coarse) + self.middle(middle), self.deep(deep)))
        return self.refine(_add_doubled(coarse, mixed))


def _add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + doubled(coarse)[..., : fine.shape[2], : fine.shape[3]]
