"""Default settings for each kind of lesion and backbone."""

import dataclasses

from hipjax.detection.augmentation import Augmentation
from hipjax.detection.backbones.base import Backbone
from hipjax.detection.backbones.pyramid import Pyramid
from hipjax.detection.backbones.resnet import ResNet
from hipjax.detection.backbones.transformer import Transformer
from hipjax.detection.search import Search
from hipjax.detection.training import Schedule


@dataclasses.dataclass(frozen=True)
class Recipe:
    head_width: int
    search: Search
    augmentation: Augmentation
    schedule: Schedule


PYRAMIDS = {
    "mass": Pyramid(),
    "calcification": Pyramid(patch_size=2, widths=(16, 24, 32, 48, 48), block_counts=(1, 1, 1, 1, 1), output_level=2),
}
_MASS_RECIPES = {
    Pyramid.kind: Recipe(
        32, Search(0.8, (320, 192), 4), Augmentation((128, 128), 2.0), Schedule(12000, 16, 4e-3, 1.0, True)
    ),
    ResNet.kind: Recipe(64, Search(0.6, (384, 256), 4), Augmentation((192, 192)), Schedule(2000, 16, 1e-3, 0.5)),
    Transformer.kind: Recipe(
        64,
        Search(0.55, (364, 252), 2),
        Augmentation((196, 196), tone_strength=0.8, lesion_share=0.7),
        Schedule(1050, 8, 1e-3, 0.1),
    ),
}
_CALCIFICATION_SPACING, _CALCIFICATION_STEPS = 0.2, 2000


def get_recipe(lesion: str, backbone: Backbone) -> Recipe:
    recipe = _MASS_RECIPES[backbone.kind]
    if lesion == "mass":
        return recipe
    is_pyramid = backbone.kind == Pyramid.kind
    search = Search(
        _CALCIFICATION_SPACING, (512, 384) if is_pyramid else recipe.search.tile_shape, 2 if is_pyramid else 1
    )
    crop_shape = (128, 128) if is_pyramid else recipe.augmentation.crop_shape
    augmentation = Augmentation(crop_shape, oversampling=1.0, tone_strength=0.5, lesion_share=0.6)
    schedule = dataclasses.replace(recipe.schedule, step_count=_CALCIFICATION_STEPS) if is_pyramid else recipe.schedule
    return Recipe(recipe.head_width, search, augmentation, schedule)
