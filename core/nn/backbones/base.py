"""`Backbone`, the base class of the networks that read a particle cloud, and `Particles`, their input.

An object's cloud is the set of particles in or around it, such as its constituents. A backbone summarises each
cloud as one vector, from which the last layers of `nn/regressor.py` (its head) compute the corrections. The backbone's
input comes from `nn/encoder.py` as tables, which are named sets of equally long columns: one has a row for each object,
and another a row for each particle.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.backbones import find_backbone
from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn._kernels.operations import add_rows, neighbours
from scouting_sr.core.nn._kernels.packing import Packing
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.schemas.config import NetworkConfig
from scouting_sr.schemas.errors import DataError, PluginError

OPTIONAL_COLUMNS = ("position", "moments")
"""The columns that the encoder computes for the particles only if the backbone lists them in `NEEDS`."""


class Particles:
    """The encoded particles of a batch of objects. The clouds are packed end to end, with no padding.

    Attributes:
        features: the standardised inputs, as (particles, `Backbone.n_features`).
        packing: which rows belong to which object. `packing.owners` is the object of each particle, and
            `packing.clouds` the number of objects, including those with no particles.
        tables: all encoded tables of the batch, for a backbone that reads more than the particles.

    Example:
        >>> import torch
        >>> import scouting_sr as sr
        >>> table = sr.Table({"features": torch.tensor([[1.0], [3.0], [5.0]])}, torch.tensor([0, 2, 2, 3]))
        >>> particles = sr.networks.Particles({"particles": table}, k=16)
        >>> particles.mean(particles.features).tolist()
        [[2.0], [0.0], [5.0]]
    """

    def __init__(self, tables: Mapping[str, Table], k: int) -> None:
        self.tables = tables
        self.features: Tensor = tables[PARTICLES]["features"]
        self.packing = Packing.of(tables[PARTICLES])
        self._k = k

    @property
    def position(self) -> Tensor:
        """Each particle's eta, phi in rad and log(pt / GeV), as (particles, 3). These are not standardised."""
        return self._optional_column("position")

    @property
    def moments(self) -> Tensor:
        """A constant, then each particle's contribution to its object's pt, eta, phi and mass, as (particles, 5)."""
        return self._optional_column("moments")

    def _optional_column(self, name: str) -> Tensor:
        if name not in self.tables[PARTICLES]:
            raise PluginError(
                f"The backbone reads the particles' {name}, but does not ask for it.", f'Add "{name}" to its NEEDS.'
            )
        column: Tensor = self.tables[PARTICLES][name]
        return column

    def neighbours(self, points: Tensor | None = None) -> Tensor:
        """Return the rows of each particle's k nearest others in its cloud, where k is `network.neighbours`.

        Args:
            points: the coordinates to search in, as (particles, any number). By default they are eta and phi.

        Returns:
            Row numbers as (particles, k), with -1 where the cloud has too few particles.
        """
        if points is None:
            return neighbours(self.position[:, :2], self.packing, self._k, angular=True)
        return neighbours(points, self.packing, self._k)

    def graph(self, points: Tensor | None = None) -> Any:
        """Return the particles as a `torch_geometric.data.Batch`, with one k-nearest-neighbour graph for each object.

        Args:
            points: as for `neighbours`.

        Returns:
            A batch whose `x` is `features`, and whose `pos` is `points` or else (eta, phi). `edge_index` has an edge
            from each neighbour to its particle, and no self-loops. `batch`, `ptr` and `num_graphs` are as usual.
        """
        # torch-geometric takes seconds to import, so only the backbones that need it do so.
        from torch_geometric.data import Batch  # type: ignore[import-untyped, unused-ignore]

        rows = self.neighbours(points).long()
        targets, slots = (rows >= 0).nonzero().unbind(1)
        return Batch(
            x=self.features,
            pos=self.position[:, :2] if points is None else points,
            edge_index=torch.stack([rows[targets, slots], targets]),
            batch=self.packing.owners,
            ptr=self.packing.offsets,
        )

    def sum(self, values: Tensor) -> Tensor:
        """Add up (particles, channels) over each cloud, and return (objects, channels). An empty cloud gives zeros."""
        return add_rows(self.packing.clouds, self.packing.owners, values)

    def mean(self, values: Tensor) -> Tensor:
        """Average (particles, channels) over each cloud, and return (objects, channels). An empty cloud gives zeros."""
        return self.sum(values) / self.packing.counts[:, None].clamp(min=1)


class Backbone(nn.Module):
    """A network that turns each object's particle cloud into one vector. The regressor's head reads that vector.

    A subclass builds its layers in `__init__`, sets `width`, and defines `embed`. A plugin announces it with the hook
    `sr_backbones`. docs/backbones.md has an example.

    Args:
        widths: the number of encoded features of each table. Pass it on to this class.
        config: the settings under [network], such as `channels` and `blocks`.

    Attributes:
        n_features: the number of features of a particle.
        width: the length of the vector that `embed` returns for each object. By default it is `config.channels`.
    """

    NEEDS: ClassVar[tuple[str, ...]] = ("position",)
    """Which of "position" and "moments" the backbone reads. A neighbour search in eta and phi needs "position"."""

    USES_NEIGHBOURS: ClassVar[bool] = True
    """Whether `embed` calls `Particles.graph` or `neighbours`. If not, setting `network.neighbours` is an error."""

    def __init__(self, widths: Mapping[str, int], config: NetworkConfig) -> None:
        super().__init__()
        self.n_features = widths[PARTICLES]
        self.width = config.channels
        self._config = config
        self.register_load_state_dict_pre_hook(_check_stored_weights)  # type: ignore[no-untyped-call]

    def embed(self, particles: Particles) -> Tensor:
        """Return one vector for each object, as (objects, `width`). Some of the clouds, or all, may be empty."""
        raise NotImplementedError

    def forward(self, tables: Mapping[str, Table]) -> Tensor:
        """Call `embed` on the encoded tables, and check the shape of its result."""
        particles = Particles(tables, self._config.neighbours)
        vectors = self.embed(particles)
        expected = (particles.packing.clouds, self.width)
        if not isinstance(vectors, Tensor) or vectors.shape != expected:
            result = f"the shape {tuple(vectors.shape)}" if isinstance(vectors, Tensor) else type(vectors).__name__
            raise PluginError(
                f"{type(self).__name__}.embed returned {result}, but must return (objects, width) = {expected}.",
                "Set self.width to the length of the vector. Pool with particles.mean or particles.sum, or give "
                "torch-geometric's pooling size=graph.num_graphs, so that an empty cloud gets a row too.",
            )
        return vectors


def backbone_class(name: str) -> type[Backbone]:
    """Return the class of the backbone with this name. Raise PluginError if it is not a usable `Backbone`."""
    entry = find_backbone(name)
    cls = entry.load()
    subject = f"The backbone '{name}' of {entry.origin}"
    if not (isinstance(cls, type) and issubclass(cls, Backbone)):
        raise PluginError(f"{subject} does not derive from sr.networks.Backbone.", "See docs/backbones.md.")
    if cls.embed is Backbone.embed:
        raise PluginError(f"{subject} has no method embed.", "Define embed(self, particles), in place of forward.")
    if not set(cls.NEEDS) <= set(OPTIONAL_COLUMNS):
        raise PluginError(f"{subject} has NEEDS = {cls.NEEDS!r}.", f"Give a tuple with any of {OPTIONAL_COLUMNS}.")
    return cls


def build_backbone(widths: Mapping[str, int], config: NetworkConfig) -> Backbone:
    """Return a new, untrained instance of the configured backbone."""
    backbone = backbone_class(config.backbone)(widths, config)
    if any(nn.parameter.is_lazy(parameter) for parameter in backbone.parameters()):
        raise PluginError(
            f"The backbone '{config.backbone}' has a lazy layer, whose size is not known until it is called.",
            "Give each layer its number of inputs in place of -1. That of the first is self.n_features.",
        )
    return backbone


def _check_stored_weights(backbone: Backbone, stored: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Raise DataError if weights that are being loaded were trained with other layers, as after editing a plugin."""
    current_shapes = {key: tensor.shape for key, tensor in backbone.state_dict(prefix=prefix).items()}
    stored_shapes = {key: tensor.shape for key, tensor in stored.items() if key.startswith(prefix)}
    differing = [key for key in current_shapes | stored_shapes if current_shapes.get(key) != stored_shapes.get(key)]
    if differing:
        raise DataError(
            f"The layers of the backbone {type(backbone).__name__} have changed since the model was trained: "
            f"{differing[0].removeprefix(prefix)} does not fit the stored weights.",
            "Use the version of its plugin that the model was trained with, or train it again.",
        )
