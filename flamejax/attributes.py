"""Everything that is known about each named attribute, in one table."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from flamejax.networks.parser import PARTS

__all__ = ["ATTRIBUTES", "AttributeSpec", "get_attribute"]

SURROUNDINGS = ("background", "clothes")
"""The segmentation classes that continue beyond a face's crop box."""
HEAD = tuple(name for name in PARTS if name not in SURROUNDINGS)
SKIN = ("forehead", "cheeks", "jaw")
LIP_MASKS = ("u_lip", "l_lip")
MOUTH_MASKS = ("mouth", *LIP_MASKS)


@dataclasses.dataclass(frozen=True)
class CutPasteSpec:
    """Pairs made by pasting masks from source photos onto target photos.

    Masks have CelebAMask-HQ's names. A label with the prefix "-" must be negative.
    """

    masks: tuple[str, ...]
    source_labels: tuple[str, ...] = ()
    target_labels: tuple[str, ...] = ()
    marker_mask: str | None = None
    """A mask that sources have and targets lack, so that no label table is needed."""
    area: Literal["forehead", "below_nose"] | None = None
    """Restricts the masks."""
    matched_labels: tuple[str, ...] = ()
    """Labels on which a target should equal its source."""
    match_color: bool = False
    """Choose targets with the source's color under `masks`, so that the edit does not recolor."""
    dilation: float = 0.03
    """Of the masks, as a fraction of the image's side. Thin glasses vanish without it."""
    inverted: bool = False
    """The attribute is the absence of what is pasted."""
    narrowest: bool = False
    """Choose the sources whose masks have the smallest ratio of height to width."""
    lenses: Literal["clear", "dark"] | None = None
    """The kind of glasses that sources must have."""


@dataclasses.dataclass(frozen=True)
class RecolorSpec:
    """Pairs made by giving some masks an sRGB color."""

    masks: tuple[str, ...]
    color: tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class ReferenceSpec:
    """How the attribute is transferred from a single reference image."""

    masks: tuple[str, ...]
    region: tuple[str, ...]
    anchor_mask: str | None = None
    """The reference is translated until this mask's centroid lies on the target's."""
    area: Literal["below_nose"] | None = None
    """Restricts the masks. Such an area is skin, so it keeps the target's outline."""
    dilation: float = 0
    color_only: bool = False
    """Transfer only the mean color. A pasted outline leaves artifacts beside the target's."""


Transform = Literal["mirror", "relight", "darken", "replace_background", "remove_background"]


@dataclasses.dataclass(frozen=True)
class AttributeSpec:
    """How an attribute is learnt, confined and measured. `None` means that nothing is known."""

    region: tuple[str, ...] | None = None
    """The segmentation classes that the attribute occupies. An edit that is learnt from pairs
    measures its region from them instead."""
    pairs: CutPasteSpec | RecolorSpec | Transform | None = None
    """The source of its image pairs."""
    layers: Sequence[int] | None = None
    """The FLAME paper's layers, for the 18-layer face generator."""
    label: str | None = None
    """The classifier's label, if it differs from the attribute's name."""
    label_sign: int = 1
    """-1 if the label is positive where the attribute is absent."""
    keep_color: bool = False
    """The attribute changes shape and texture, and must not change the skin's tone."""
    keywords: str | None = None
    """A regular expression. A phrase that contains a match may change `region`."""
    reference: ReferenceSpec | None = None
    official_extra_region: tuple[str, ...] = ()
    """The classes outside `region` that the official models' published direction also changes."""


_HAIR, _HAIRLINE = ("hair",), ("hair", "forehead")
_EYEWEAR, _HEADWEAR = ("glasses", "eyes", "brows"), ("hat", "hair", "forehead")

ATTRIBUTES: dict[str, AttributeSpec] = {
    "age": AttributeSpec(
        HEAD,
        CutPasteSpec(
            ("skin", "nose", "l_brow", "r_brow", "l_eye", "r_eye", "neck"),
            ("-young", "gray_hair", "-eyeglasses"),
            ("young", "-eyeglasses", "-wearing_hat", "-bangs"),
            matched_labels=("male", "smiling"),
            dilation=0,
        ),
        label="young",
        label_sign=-1,
        keep_color=True,
    ),
    "background": AttributeSpec(pairs="replace_background"),
    "background_removal": AttributeSpec(pairs="remove_background"),
    "bald": AttributeSpec(
        _HAIRLINE,
        CutPasteSpec(_HAIR, ("male", "-bald", "-receding_hairline"), ("bald",), inverted=True),
        layers=range(7),
        official_extra_region=("ears",),
    ),
    "bangs": AttributeSpec(
        _HAIRLINE,
        CutPasteSpec(
            _HAIR,
            ("bangs",),
            ("-bangs", "-wearing_hat", "-bald"),
            area="forehead",
            match_color=True,
        ),
        layers=range(7),
        keywords="hair(cut|style|do|line)s?|bangs|fringe|bald|afro|mohawk",
        official_extra_region=("brows",),
    ),
    "beard": AttributeSpec(
        ("jaw", "cheeks"),
        CutPasteSpec(("skin",), ("goatee",), ("male", "no_beard"), area="below_nose", dilation=0),
        layers=(6, 7, 10),
        label="no_beard",
        label_sign=-1,
        reference=ReferenceSpec(("skin",), ("jaw",), anchor_mask="u_lip", area="below_nose"),
    ),
    "black_hair": AttributeSpec(_HAIR, RecolorSpec(_HAIR, (28, 24, 24))),
    "blond_hair": AttributeSpec(_HAIR, RecolorSpec(_HAIR, (160, 130, 98))),
    "closed_eyes": AttributeSpec(
        ("eyes",), CutPasteSpec(("l_eye", "r_eye"), narrowest=True), range(5, 8), "narrow_eyes"
    ),
    "eyeglasses": AttributeSpec(
        ("glasses", "eyes"),
        CutPasteSpec(("eye_g",), marker_mask="eye_g", lenses="clear"),
        layers=range(10),
        official_extra_region=("brows",),
    ),
    "glasses": AttributeSpec(
        _EYEWEAR,
        keywords="eye ?shadow|(sun|eye)?glasses|spectacles",
        reference=ReferenceSpec(("eye_g",), _EYEWEAR, dilation=0.02),
    ),
    "gray_hair": AttributeSpec(_HAIR, RecolorSpec(_HAIR, (165, 162, 160))),
    "hair": AttributeSpec(
        _HAIR,
        CutPasteSpec(
            _HAIR, ("-bald", "-wearing_hat"), ("male", "-wearing_hat", "-bangs", "-wavy_hair")
        ),
        layers=range(7),
        keywords="hair(ed|s)?|blonde?|brunette|redhead",
        reference=ReferenceSpec(_HAIR, _HAIR, color_only=True),
    ),
    "hat": AttributeSpec(
        _HEADWEAR,
        CutPasteSpec(("hat",), marker_mask="hat"),
        layers=range(7),
        label="wearing_hat",
        keywords="hats?|caps?",
        reference=ReferenceSpec(("hat",), _HEADWEAR, dilation=0.01),
    ),
    "lighting": AttributeSpec(HEAD, "relight", range(7, 18)),
    "lips": AttributeSpec(
        ("lips",),
        keywords="lips?|lipstick",
        reference=ReferenceSpec(LIP_MASKS, ("lips",), color_only=True),
    ),
    "lipstick": AttributeSpec(("lips",), RecolorSpec(LIP_MASKS, (172, 38, 52))),
    "night": AttributeSpec(pairs="darken"),
    "pose": AttributeSpec(HEAD, "mirror", range(5)),
    "red_hair": AttributeSpec(_HAIR, RecolorSpec(_HAIR, (150, 62, 32))),
    "smile": AttributeSpec(
        ("mouth", "lips", "jaw"),
        CutPasteSpec(
            MOUTH_MASKS,
            ("smiling", "mouth_slightly_open"),
            ("-smiling", "-mouth_slightly_open"),
            dilation=0.06,
        ),
        layers=range(5, 7),
        label="smiling",
        keywords="mouth|teeth|smil(e|ing)|grin(ning)?",
        official_extra_region=("cheeks",),
    ),
    "sunglasses": AttributeSpec(
        pairs=CutPasteSpec(("eye_g",), marker_mask="eye_g", lenses="dark"), layers=range(10)
    ),
    # CelebA's other labels, which AD-VAE edits. The labels in one entry share a specification.
    **{
        name: spec
        for names, spec in {
            "5_o_clock_shadow no_beard sideburns": AttributeSpec(("jaw", "cheeks")),
            "arched_eyebrows bushy_eyebrows": AttributeSpec(("brows",), keywords="(eye)?brows?"),
            "attractive blurry male young": AttributeSpec(HEAD),
            "bags_under_eyes high_cheekbones rosy_cheeks": AttributeSpec(
                ("cheeks",), keywords="cheeks?|blush|freckles"
            ),
            "big_lips wearing_lipstick": AttributeSpec(("lips",)),
            "big_nose pointy_nose": AttributeSpec(("nose",), keywords="noses?"),
            "brown_hair straight_hair wavy_hair": AttributeSpec(_HAIR),
            "chubby double_chin oval_face": AttributeSpec(("jaw", "cheeks", "neck")),
            "goatee mustache": AttributeSpec(
                ("jaw",), keywords="beard(ed)?|mo?ustache|goatee|stubble|chin"
            ),
            "heavy_makeup": AttributeSpec(("eyes", "brows", "cheeks", "lips")),
            "mouth_slightly_open smiling": AttributeSpec(("mouth", "lips")),
            "narrow_eyes": AttributeSpec(("eyes",), keywords="eyes?|(eye)?lashes|eyeliner"),
            "pale_skin": AttributeSpec((*SKIN, "nose", "ears", "neck"), keywords="skin|complexion"),
            "receding_hairline": AttributeSpec(_HAIRLINE),
            "wearing_earrings": AttributeSpec(("ears",)),
            "wearing_hat": AttributeSpec(_HEADWEAR),
        }.items()
        for name in names.split()
    },
}


def get_attribute(name: str) -> AttributeSpec:
    """Look up an attribute in `ATTRIBUTES`, ignoring letter case.

    Returns:
        Its specification, or an empty one if `name` is unknown.
    """
    return ATTRIBUTES.get(name.casefold(), AttributeSpec())
