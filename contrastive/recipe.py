"""The defaults of training, in named layers, for Python and the command alike.

`Recipe` has the base values. A layer is a `Recipe` that is given only what it changes, and
`recipe_for` stacks those that fit the `Facts` of a run. A kind supplies its own layers, in
`Modality.layers`. A part's other arguments have their defaults in its signature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

Auto = Literal["auto"]
BASE = "the base recipe"
COMMAND_LINE = "the command line"
# A layer gives "auto" for these while the facts lack the size of the data, or of its items.
BY_SIZE = ("epochs", "shrink", "mild_crop")
TEACHER_LAYER = "a teacher"  # a kind's layer of this name adds to `TAUGHT`
PUBLISHED_LAYER = "a published model"  # a kind may have its own layer of this name


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The values that depend on what is trained. Each is `recipe.NAME` on the command line.

    >>> Recipe(epochs=3).changes
    {'epochs': 3}
    """

    # The options of Hydra's groups. With "auto", the kind builds its default.
    encoder: str = "auto"
    augment: str = "auto"
    head: str = "infonce"
    optimizer: str = "adamw"

    epochs: int = 20
    batch_size: int = 256
    warmup: float = 0.1
    precision: str = "auto"
    baselines: bool = True
    test_fraction: float = 0.2
    validation_fraction: float = 0.1

    # Each head and optimiser has its own keys, so that none takes a value tuned for another.
    temperature: float = 0.2
    nce_temperature: float = temperature  # a layer that sets only `temperature` sets both
    sigmoid_temperature: float = 0.2
    sigmoid_bias: float = -8.0
    symmetric: bool = True
    noise_size: int = 4096
    neighbours: int = 0  # a positive is one of so many nearest items; with 0 it is not
    teacher_temperature: float = 0.05
    teacher_weight: float = 1.0
    adamw_lr: float = 1e-3
    adamw_decay: float = 0.01
    lars_lr: float = 0.3
    muon_lr: float = 0.05
    row_lr: float = 0.03

    projector_hidden: Sequence[int] | Auto | None = (256,)
    projector_width: int | Auto = 64
    projector_dropout: float = 0.0
    projector_standardize: bool = False

    views: int = 2
    shrink: float = 1.0
    crop_scale: Sequence[float] = (0.5, 1.0)
    mild_crop: Sequence[float] = (0.3, 1.0)
    mild_flip: float = 0.5
    mild_strength: float = 0.4
    mild_hue: float = 0.1
    mild_jitter: float = 0.8
    mild_grayscale: float = 0.2
    corruption: float = 0.3
    gain: float = 0.2

    image_size: int | Sequence[int] | Auto = "auto"
    photo_size: int = 64  # the most that image_size="auto" comes to, for new weights
    photo_zoom: float = 1.0  # by which it enlarges smaller images
    channels: Sequence[int] = (32, 64, 128, 128)
    strides: Sequence[int] = (2, 2, 2, 1)
    kernels: Sequence[int] | None = None
    grid: int = 2
    centre: bool = False
    whiten: bool = False
    feature_layers: int = 1
    pool_for_projector: bool = False
    average_flips: bool | Auto = False
    zero_init_residual: bool = False
    pooling: str = "auto"
    id_width: int = 64
    recency: float = 0.0
    freeze: str | int = "auto"  # of both towers in experiment=clip; or "adapter", of single texts

    def __new__(cls, **changes: object) -> Self:
        recipe = super().__new__(cls)
        vars(recipe)["_changes"] = changes
        return recipe

    @property
    def changes(self) -> dict[str, object]:
        """The values that it was given, which are all that it says as a layer."""
        given = dict(vars(self)["_changes"])
        return {"nce_temperature": self.temperature} | given if "temperature" in given else given


Layers = Mapping[str, Recipe]  # by name; a later one overrides an earlier one


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What defaults may depend on. It never holds the name of a data set.

    Python gathers these in `training.parts.facts_of`, and the command in
    `cli.config.layers.facts_of`.
    """

    pairs: bool = False  # whether each row has a query and a key
    scored: bool = False  # whether pairs have scores, and no minimum that makes them matches
    positives: bool = False  # whether a column or times say which single items are positives
    neighbours: bool = False  # whether data.positives asks for those
    open_positives: bool = False  # whether nothing says where positives come from, not even views
    teacher: bool = False
    cross_encoder: bool = False  # whether the teacher is one
    encoder: str = ""  # its `family`, such as "small_cnn"; empty while the recipe is to choose it
    has_encoder: bool = False  # whether the user or a preset named the encoder
    items: int | None = None  # in the training split, once the data is read and split
    image_size: int | Sequence[int] | None = None  # the encoder's; likewise
    pretrained: bool = False  # whether training starts from trained weights
    freeze: str | int = "auto"  # the encoder's; "auto" only if its lr_scale is so too
    lora: bool = False
    sparse: bool = False  # whether a tower is a large table, of which a step reads few rows
    published: bool = False  # whether the start is to be exactly a published model
    temperature: float | None = None  # that of a published model with two towers
    bias: float | None = None
    uses_labels: bool = False  # whether the method takes its positives from them
    fine_tuning: bool = False  # whether a classifier is trained on labels
    device: str = "cpu"


# Chosen on validation images of EuroSAT and CIFAR-10. A warm loss pushes look-alikes apart less,
# which keeps the clusters that the weights start with.
PRETRAINED = Recipe(batch_size=64, temperature=0.5)
PAIRS = Recipe(
    augment="none",
    epochs=10,
    batch_size=64,
    temperature=0.1,
    projector_hidden="auto",
    projector_width="auto",
    test_fraction=0.1,
    validation_fraction=0.05,
)
# They say what to ignore. A view that changes values might hide what they have in common.
GIVEN_POSITIVES = Recipe(corruption=0.0, gain=0.0, mild_jitter=0.0, mild_grayscale=0.0)
NEIGHBOURS = Recipe(neighbours=20)
# Chosen on held-out training images of CIFAR-10. A second view would teach nothing new.
TAUGHT = Recipe(
    views=1, temperature=0.1, teacher_temperature=0.15, projector_hidden=(), projector_width=384
)
TAUGHT_PAIRS = Recipe(head="infonce", teacher_weight=0.5)
CROSS_ENCODER = Recipe(teacher_temperature=1.0)  # its scores are logits, and no cosines
SCORED_PAIRS = Recipe(head="cosent")
FROZEN_ON_A_CPU = Recipe(freeze="all")
# Training starts as the model itself, whatever an experiment chose for another start.
PUBLISHED = Recipe(projector_hidden=None, pooling="auto")
FINE_TUNING = Recipe(
    epochs=10,
    batch_size=32,
    baselines=False,  # the linear probe of the start is always scored
    views=1,
    neighbours=0,
    adamw_lr=1e-3,  # chosen on held-out training images of EuroSAT
    mild_crop=(0.7, 1.0),  # a label holds for the whole image, and may depend on its colours
    mild_jitter=0.0,
    mild_grayscale=0.0,
    corruption=0.0,  # a replaced value may change the class
)


def layers_for(facts: Facts, of_kind: Layers, presets: Layers | None = None) -> dict[str, Recipe]:
    """The layers above the base that apply, lowest first.

    Args:
        of_kind: those of the items' kind. Pairs may be of two kinds, and have their own instead.
        presets: those of a method, a data set or an experiment that is chosen by name.
    """
    layers: dict[str, Recipe] = {}
    if facts.pretrained:
        layers["a pretrained start"] = PRETRAINED
    if facts.positives and not facts.pairs:
        layers["given positives"] = GIVEN_POSITIVES
    if facts.neighbours:
        layers["neighbours"] = NEIGHBOURS
    layers |= {"pairs": PAIRS} if facts.pairs else of_kind
    if facts.pairs and facts.sparse:
        layers["large tables"] = Recipe(optimizer="row_adagrad")
    if facts.scored:
        layers["scored pairs"] = SCORED_PAIRS
    if facts.teacher and not facts.pairs:
        layers[TEACHER_LAYER] = stacked({"": TAUGHT, "kind": layers.pop(TEACHER_LAYER, Recipe())})
    if facts.teacher and facts.pairs:
        layers["a teacher of pairs"] = TAUGHT_PAIRS
    if facts.cross_encoder:
        layers["a cross-encoder"] = CROSS_ENCODER
    if facts.pairs and facts.device == "cpu" and not facts.lora:
        layers["towers on a CPU"] = FROZEN_ON_A_CPU
    layers |= presets or {}
    if facts.published:
        layers.setdefault(PUBLISHED_LAYER, PUBLISHED)
    if facts.temperature is not None:
        layers["the model's temperature"] = Recipe(
            temperature=facts.temperature, sigmoid_temperature=facts.temperature
        )
    if facts.bias is not None:
        layers["the model's bias"] = Recipe(sigmoid_bias=facts.bias)
    if facts.fine_tuning:
        layers["fine-tuning"] = FINE_TUNING
    return layers


def stacked(layers: Layers) -> Recipe:
    """Each value from the last layer that sets it.

    >>> recipe = stacked({"short": Recipe(epochs=3, views=4), "shorter": Recipe(epochs=1)})
    >>> recipe.epochs, recipe.views, recipe.batch_size == Recipe.batch_size
    (1, 4, True)
    """
    changes = {key: value for layer in layers.values() for key, value in layer.changes.items()}
    return Recipe(**changes)  # type: ignore[arg-type]


def recipe_for(facts: Facts, of_kind: Layers) -> Recipe:
    """The defaults of a run that names no preset."""
    return stacked(layers_for(facts, of_kind))
