"""Fast operations on point clouds that are packed end to end, such as the neighbour search and the sum over a cloud.

A cloud is the set of particles or hits of one object. Read the modules in this order:

    packing      `Packing`, which says which rows belong to which cloud.
    operations   What the networks call. Each function checks its arguments (`checks`) and picks one of the
                 three implementations below.
    plain        The definition of each operation in plain torch. Start here to see what one computes.
    cpu          The compiled loops as torch functions with gradients. The loops themselves are in `linear`,
                 `neighbours`, `edge_mean`, `nearest`, `rows`, `pairs` and `pooling`, and are written with `simd`.
    gpu          Triton kernels for the neighbour search and the edge mean.

A compiled loop is worth keeping only if it saves at least 10% of some model's training or inference time.
`make bench ARGS=kernels` measures that.
"""
