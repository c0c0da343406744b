"""Fast operations on point clouds that are packed end to end, such as the neighbour search and the sum over a cloud.

Read it from the top down:

    packing      `Packing`, which says which rows belong to which cloud.
    operations   What the networks call. Each function checks its arguments (`checks`) and picks a route.
    plain        The definition of each operation in plain torch. Start here to see what one computes.
    cpu          The compiled loops as torch functions with gradients. The loops themselves are in `linear`,
                 `neighbours`, `edge_mean`, `nearest`, `rows`, `pairs` and `pooling`, and are written with `simd`.
    gpu          Triton kernels for the neighbour search and the edge mean.

A compiled loop is kept only while it saves a tenth of some model's training or inference. `make bench ARGS=kernels`
measures that.
"""
