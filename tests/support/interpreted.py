"""The Triton kernels against the plain definitions. The interpreter is chosen at import, so this is a process."""

import torch

from scouting_sr.core.nn._kernels import gpu, plain
from scouting_sr.core.nn._kernels.packing import Packing

torch.manual_seed(0)
for sizes, k in (([0, 1, 2, 15, 16, 17, 18, 0, 40], 16), ([7, 3], 3), ([0], 16)):
    size = sum(sizes)
    packing = Packing(torch.tensor([0, *sizes]).cumsum(0), size, torch.device("cpu"))
    tied, round_the_seam = torch.randint(-3, 4, (size, 2)) / 8, torch.rand(size, 2) * 6.2 - 3.1
    for points, angular in ((tied, True), (round_the_seam, True), (torch.randn(size, 24), False)):
        rows = gpu.neighbours(points, packing, k, angular=angular)
        assert torch.equal(rows.long(), plain.neighbours(points, packing, k, angular=angular))
    terms = [torch.randn(size, 24, requires_grad=True) for _ in range(2)]
    ours, theirs = gpu.edge_mean(*terms, rows), plain.edge_mean(*terms, rows)
    torch.testing.assert_close(ours, theirs)
    direction = torch.randn(size, 24)
    torch.testing.assert_close(*(torch.autograd.grad(out, terms, direction) for out in (ours, theirs)))
