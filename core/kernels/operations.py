"""Each operation, by the fastest route for its tensors: numba on the CPU, the plain definition elsewhere."""

from typing import Any

import numba
import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Array
from scouting_sr.core.kernels import cpu, plain
from scouting_sr.core.kernels.packing import Packing


def neighbours(points: Tensor, packing: Packing, k: int, *, angular: bool = False) -> Tensor:
    """See `plain.neighbours`. The order within a row is not defined, but -1 comes last."""
    if not _compiled(points):
        return plain.neighbours(points.detach(), packing, k, angular=angular)
    return torch.from_numpy(cpu.neighbours(_view(points), _view(packing.host), k, angular))


def nearest(
    probes: Tensor,
    clouds: Tensor,
    eta: Tensor,
    phi: Tensor,
    eligible: Tensor,
    packing: Packing,
    reach: float,
    most: int,
) -> tuple[Tensor, ...]:
    """See `plain.nearest`."""
    if not _on_cpu(probes):
        return plain.nearest(probes, clouds, eta, phi, eligible, packing, reach, most)
    arrays: list[Any] = [_view(tensor) for tensor in (probes, clouds, eta, phi, eligible, packing.host)]
    found = cpu.nearest(*[*arrays, reach, most])
    return tuple(map(torch.from_numpy, found))


def edge_mean(centre: Tensor, neighbour: Tensor, rows: Tensor, packing: Packing) -> Tensor:
    """See `plain.edge_mean`."""
    if not _compiled(centre):
        return plain.edge_mean(centre, neighbour, rows)
    mean: Tensor = _EdgeMean.apply(centre, neighbour, rows, packing.host)  # type: ignore[no-untyped-call]
    return mean


def cloud_sum(values: Tensor, packing: Packing) -> Tensor:
    """See `plain.cloud_sum`."""
    if not _on_cpu(values):
        return plain.cloud_sum(values, packing)
    total: Tensor = _CloudSum.apply(values, packing)  # type: ignore[no-untyped-call]
    return total


def add_rows(target: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """See `plain.add_rows`. It may change `target` itself."""
    return target.index_add_(0, rows, values) if _on_cpu(target) else plain.add_rows(target, rows, values)


class _CloudSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        rows = torch.arange(values.shape[0])
        return torch.nn.functional.embedding_bag(rows, values, packing.host, mode="sum", include_last_offset=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.contiguous().index_select(0, ctx.packing.owners), None


class _EdgeMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, centre: Tensor, neighbour: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(centre, neighbour, rows, offsets)
        out = centre.new_empty(centre.shape)
        cpu.edge_mean(*map(_view, (centre, neighbour, rows, out)))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_centre, d_neighbour = grad.new_empty(grad.shape), grad.new_empty(grad.shape)
        cpu.edge_mean_backward(*map(_view, (*ctx.saved_tensors, grad, d_centre, d_neighbour)))
        return d_centre, d_neighbour, None, None


def _on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_exporting()


def _compiled(tensor: Tensor) -> bool:
    if not _on_cpu(tensor):
        return False
    # torch's setting governs both libraries. Starting numba's pool resets a shared OpenMP runtime, so it is put back.
    threads = torch.get_num_threads()
    if numba.get_num_threads() != (wanted := min(threads, numba.config.NUMBA_NUM_THREADS)):
        numba.set_num_threads(wanted)
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return True


def _view(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()
