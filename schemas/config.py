"""The settings of one training run, as `--config` gives them: a TOML file, or the name of a built-in configuration.

A pair is an online object with its matched offline object. A cloud is the set of particles around an object. The
backbone is the network that reads the cloud, and the head is the dense network that makes the outputs. A deposit is a
neutral particle seen in the calorimeter. s_q is the spread of the online-offline residual of the corrected quantity q,
before correction.

The configuration "paper" has the settings of the paper that the README cites. docs/method.md explains the method.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, PositiveFloat, ValidationError, model_validator

from scouting_sr.schemas.errors import UsageError, suggest
from scouting_sr.schemas.locations import local_path
from scouting_sr.schemas.text import read_toml
from scouting_sr.schemas.values import Value, explain

_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class DataConfig(Value):
    """The settings under [data]: what is read, and how it is split."""

    source: str | None = Field(None, description="Online collection, where the layout offers several")
    target: str | None = Field(None, description="Offline collection, where the layout offers several")
    split: Annotated[Literal["event", "time"], _ANY_CASE] = Field(
        "event", description="Test on random events, or on the latest ones"
    )
    test_share: float | None = Field(
        None, ge=0.01, le=0.5, description="Share of the events that are tested on; by default the task's choice"
    )
    validation_share: float | None = Field(
        None, ge=0.01, le=0.4, description="Share of the events that are validated on; by default the task's choice"
    )
    training_selection: str | None = Field(
        None, description="Online objects that fail it are not trained on, but are still tested and corrected"
    )
    chunk_events: int = Field(10_000, ge=1, description="Most events read at a time; fewer if they take over 24 MB")
    memory_mb: float = Field(
        2048, gt=0, description="Room for the encoded training data; a larger set is encoded anew each epoch"
    )
    min_pairs: int = Field(200, ge=1, description="Fewest pairs that a run accepts")


PAIRING_SETTINGS = ("source", "target", "split", "test_share", "validation_share", "training_selection")
"""The settings under [data] that decide what a dataset holds."""


class NetworkConfig(Value):
    """The settings under [network]: the backbone, and the head that follows it."""

    backbone: Annotated[str, _ANY_CASE] = Field("reweighting", description="The network that reads the cloud")
    blocks: int = Field(2, ge=1, le=8, description="Layers or blocks of the backbone")
    channels: int = Field(32, ge=1, le=1024, description="Channels per particle")
    neighbours: int = Field(16, ge=1, le=128, description="k of edgeconv's neighbour search")
    reach: float = Field(
        0.3, ge=0, le=2, description="How close to a deposit a track must arrive to be paired with it; 0 pairs none"
    )
    deposits: int = Field(8, ge=1, le=32, description="Most deposits that a track is paired with")
    head: int = Field(64, ge=1, le=4096, description="Units in each layer of the head")
    head_layers: int = Field(2, ge=1, le=8, description="Hidden layers of the head")
    activation: Annotated[Literal["silu", "relu"], _ANY_CASE] = Field("silu", description="Of the head")
    dropout: float = Field(0.03, ge=0, lt=1, description="Dropout in the head")
    outputs: Annotated[Literal["scaled", "physical"], _ANY_CASE] = Field(
        "scaled", description="Residuals in units of s_q, or physical ones"
    )


class TrainingConfig(Value):
    """The settings under [training]: the optimiser and the loss."""

    epochs: int | None = Field(
        None,
        ge=0,
        le=100_000,
        description="Passes over the training split; by default 40, up to 100 if it is small, and half if orthogonal",
    )
    optimiser: Annotated[Literal["adamw", "orthogonal"] | None, _ANY_CASE] = Field(
        None, description="By default orthogonal (torch.optim.Muon) for a large sample with clouds, and else adamw"
    )
    warmup: float = Field(0.05, ge=0, le=1, description="Share of the steps with a rising learning rate")
    batch_size: int | None = Field(None, ge=1, description="Objects per step; by default it grows with the sample")
    learning_rate: float | None = Field(
        None, gt=0, le=1, description="The peak rate; by default 0.007, or 0.012 if orthogonal"
    )
    weight_decay: float | None = Field(
        None, ge=0, le=10, description="Decoupled weight decay; by default 0.1. It rises for epochs of under 200 steps"
    )
    clip: float = Field(1.0, gt=0, description="Largest gradient norm")
    precision: Annotated[Literal["float32", "bfloat16"], _ANY_CASE] = Field(
        "float32", description="Of the products in training. bfloat16 is for GPUs; on a CPU it is slower"
    )
    median_pull: float = Field(
        0.5, ge=0, le=100, description="Weight of the mean absolute residual, added to the loss in training"
    )
    match_weight: float = Field(
        0.3, ge=0, le=100, description="Weight of the match probability's loss in the backbone's training"
    )
    predict_weight: float = Field(
        1.0, ge=0, le=100, description="Weight of the loss of [NAME.predict] in the backbone's training"
    )
    spectrum: Annotated[Literal["flat", "natural"], _ANY_CASE] = Field(
        "flat", description="Weight the pairs to a flat offline spectrum, or learn the sample's own as a prior"
    )


class SimulationConfig(Value):
    """The settings under [simulation]: the toy events of a run that is given no files."""

    events: int = Field(12_000, ge=1, le=10**9, description="Events simulated when a run is given no files")
    pileup: float | None = Field(
        None, ge=0, le=1000, description="Mean number of pile-up collisions; by default 15, or the plugin's"
    )
    pt_min: float | None = Field(None, gt=0, description="Lowest generated pt in GeV; by default the plugin's")
    pt_max: float | None = Field(
        None, gt=0, le=6500, description="Highest generated pt in GeV; by default the plugin's"
    )
    resonance: float | None = Field(None, gt=0, le=7000, description="Mass in GeV of a narrow resonance to generate")
    resonance_share: float = Field(1.0, ge=0, le=1, description="Share of the events that are the resonance's")
    slope: float | None = Field(
        None, ge=0, le=10, description="Events per log pt fall as pt to minus this power; by default they fall gently"
    )
    pair_mass: tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="Make boosted pairs, with masses log-flat in this range in GeV, and not opposite ones"
    )

    @model_validator(mode="after")
    def _check_pt_range(self) -> Self:
        if self.pt_min and self.pt_max and self.pt_min >= self.pt_max:
            raise ValueError("pt_min must be below pt_max")
        return self


class Config(Value):
    """All settings of a run, with one attribute for each section of the TOML file. Unknown keys are errors."""

    base: Annotated[Literal["default", "paper"], _ANY_CASE] = Field(
        "default", description="The named configuration that this one changes"
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the weights, the shuffling and the simulator")
    data: DataConfig = Field(default_factory=DataConfig)
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    simulation: SimulationConfig = Field(default_factory=SimulationConfig)
    task: dict[str, JsonValue] = Field(default_factory=dict, description="Changes to the object type's own task")
    cloud: dict[str, JsonValue] = Field(
        default_factory=dict, description="Changes to the object type's cloud, such as `radius` or `candidates`"
    )

    @property
    def changes_network(self) -> bool:
        """Whether [network] differs from that of the named configuration `base`."""
        return self.network != NetworkConfig(**NAMED_CONFIGURATIONS[self.base].get("network", {}))

    def overridden(self, **options: Any) -> "Config":
        """Return a copy with some settings changed, each named without its section. None changes nothing."""
        settings = self.model_dump()
        sections = [settings[name] for name in ("data", "network", "training", "simulation")]
        for name, value in options.items():
            if value is not None:
                section = next((section for section in sections if name in section), settings)
                section[name] = value
        try:
            return Config(**settings)
        except ValidationError as error:
            raise UsageError(f"Bad option: {explain(error)}.", "See --help for what it takes.") from None


NAMED_CONFIGURATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {},
    "paper": {
        "data": {"test_share": 0.25, "validation_share": 0.25},
        "network": {
            "backbone": "edgeconv",
            "channels": 64,
            "head": 128,
            "dropout": 0.1,
            "reach": 0.0,
            "head_layers": 1,
            "activation": "relu",
        },
        "training": {
            "epochs": 100,
            "optimiser": "adamw",
            "learning_rate": 3e-3,
            "weight_decay": 0.0,
            "clip": 5.0,
            "median_pull": 0.0,
            "match_weight": 0.0,
            "spectrum": "natural",
        },
    },
}
"""The built-in configurations, each as its differences from the defaults, by section."""

ConfigLike = Config | str | Path | None
"""A configuration, the name of a built-in one, the path of a TOML file, or None for the defaults."""


def load_config(config: ConfigLike) -> Config:
    """Return the configuration with this name, or in this TOML file."""
    if isinstance(config, Config):
        return config
    name = str(config or "default")
    if name.lower() in NAMED_CONFIGURATIONS:
        written: dict[str, Any] = {"base": name.lower()}
    elif local_path(name, "--config").exists():
        written = read_toml(Path(name))
    else:
        raise UsageError(
            f"'{name}' is neither a named configuration nor a file.{suggest(name, NAMED_CONFIGURATIONS)}",
            f"Give {', '.join(NAMED_CONFIGURATIONS)} or the path of a TOML file.",
        )
    try:
        config_as_written = Config.model_validate(written)
    except ValidationError as error:
        raise UsageError(f"{name}: {explain(error)}.", "Correct the key or its value.") from None
    settings = config_as_written.model_dump(exclude_unset=True)
    for section, values in NAMED_CONFIGURATIONS[config_as_written.base].items():
        settings[section] = {**values, **settings.get(section, {})}
    return Config(**settings)
