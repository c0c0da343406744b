"""Every public operation of `sr.networks` refuses bad arguments, and otherwise equals its definition in plain torch."""

from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import scouting_sr as sr
from scouting_sr.core.nn._kernels import plain

net = sr.networks
CPU = torch.device("cpu")
REFUSALS = (ValueError, TypeError, IndexError, RuntimeError)
CHANNELS = [15, 16]
"""The first takes the plain route, and the second the compiled one."""


def packed(sizes):
    return net.Packing.of_counts(torch.tensor(sizes), CPU)


def layer(x, weight, bias, add):
    module = net.Layer(weight.shape[-1], len(weight), "relu")
    return torch.func.functional_call(module, {"weight": weight, "bias": bias}, (x, add))


@dataclass
class Call:
    operation: object
    definition: object
    arguments: dict

    def __call__(self, **changes):
        return self.operation(*(self.arguments | changes).values())


def calls(sizes, channels, seed=0):
    """A sound call of each operation. The values are multiples of a half, so that sums are exact and ties common."""
    generator = torch.Generator().manual_seed(seed)
    packing = packed(sizes)
    size = packing.rows

    def values(*shape):
        return torch.randint(-4, 5, shape, generator=generator) / 2

    def indices(limit):
        return torch.randint(max(limit, 1), (2 * size,), generator=generator)

    x = values(size, channels)
    near = plain.neighbours(x, packing, 3, angular=False)
    pairs = {"first": indices(size), "second": indices(size)}
    return {
        "Layer": Call(
            layer,
            lambda x, weight, bias, add: (x @ weight.T + bias + add).relu(),
            {"x": values(size, 16), "weight": values(channels, 16), "bias": values(channels), "add": x},
        ),
        "add_rows": Call(
            net.add_rows,
            lambda size, rows, values: values.new_zeros(size, channels).index_add(0, rows, values),
            {"size": size, "rows": indices(size), "values": values(2 * size, channels)},
        ),
        "take_rows": Call(net.take_rows, lambda values, rows: values[rows], {"values": x, "rows": indices(size)}),
        "cloud_sum": Call(
            net.cloud_sum, plain.cloud_sum, {"values": x, "weights": values(size, 3), "packing": packing}
        ),
        "cloud_max": Call(net.cloud_max, plain.cloud_max, {"values": x, "packing": packing}),
        "edge_mean": Call(
            net.edge_mean,
            lambda centre, neighbour, rows, _: plain.edge_mean(centre, neighbour, rows),
            {"centre": x, "neighbour": values(size, channels), "rows": near, "packing": packing},
        ),
        "pair_dots": Call(
            net.pair_dots,
            plain.pair_dots,
            {"a": x, "b": values(size + 2, channels), "first": indices(size), "second": indices(size + 2)},
        ),
        "pair_sum": Call(net.pair_sum, plain.pair_sum, {"weights": values(2 * size), "values": x, **pairs}),
        "neighbours": Call(
            lambda *arguments: net.neighbours(*arguments).long().sort(1).values,
            lambda *arguments: plain.neighbours(*arguments, angular=False).sort(1).values,
            {"points": x, "packing": packing, "k": 3},
        ),
        "both_ways": Call(net.both_ways, plain.both_ways, {"rows": near, "packing": packing}),
        "partners": Call(
            net.partners, plain.partners, {"points": x, "rows": plain.both_ways(near, packing), "rounds": 2}
        ),
    }


OPERATIONS = list(calls([2], 16))


def test_every_public_operation_is_covered():
    not_operations = {"Backbone", "Encoding", "Learner", "Packing", "Particles", "fit_inputs", "layers", "zero_linear"}
    assert set(OPERATIONS) == set(net.__all__) - not_operations


def strided(tensor):
    """The same values, but not contiguous."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def assert_equal_to_definition(call, wanted, **changes):
    """Compare the values, the gradients of the `wanted` arguments, and the gradients of a penalty on those."""
    results = []
    for function in (call.operation, call.definition):
        arguments = call.arguments | changes
        leaves = [arguments[name].detach().requires_grad_() for name in wanted]
        out = function(*(arguments | dict(zip(wanted, leaves, strict=True))).values())
        found = [out if out.is_floating_point() else out.long()]
        if leaves and out.is_floating_point():
            loss = (out + 1).square().sum()
            found += torch.autograd.grad(loss, leaves, retain_graph=True)
        if leaves and out.is_floating_point() and out.numel():  # torch has no second derivative of an empty lookup.
            slopes = torch.autograd.grad(loss, leaves, create_graph=True)
            found += torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves, materialize_grads=True)
        results.append(found)
    for ours, theirs in zip(*results, strict=True):
        largest = theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * largest)


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=20)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 5, 19]), min_size=1, max_size=4),
    channels=st.sampled_from([1, 15, 16, 16, 32]),
    data=st.data(),
)
def test_values_and_gradients_match_the_plain_definition(name, sizes, channels, data):
    call = calls(sizes, channels, seed=data.draw(st.integers(0, 100)))[name]
    tensors = {key: value for key, value in call.arguments.items() if isinstance(value, torch.Tensor)}
    wanted = [key for key, value in tensors.items() if value.is_floating_point() and not data.draw(st.booleans())]
    changes = {key: strided(value) for key, value in tensors.items() if data.draw(st.booleans())}
    assert_equal_to_definition(call, wanted, **changes)


def invalid_versions(tensor, any_length):
    """Versions of an argument that no operation can take, by what is wrong with them."""
    versions = {"on another device": tensor.to("meta"), "with a further axis": torch.stack([tensor, tensor], -1)}
    if not any_length:
        versions["a row short"] = tensor[:-1]
        versions["a row too long"] = torch.cat([tensor, tensor[:1]])
    if not tensor.is_floating_point():
        versions |= {"of floats": tensor.float(), "of booleans": tensor > 0}
        for value in (-2, 50, 2**32):
            versions[f"with the row {value}"] = tensor.long().clone()
            versions[f"with the row {value}"].view(-1)[-1] = value
    return versions


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("name", [name for name in OPERATIONS if name not in ("Layer", "take_rows")])
def test_arguments_that_do_not_fit_are_refused(name, channels, gradients):
    call = calls([3, 0, 6], channels)[name]
    accepted = []
    for key, value in call.arguments.items():
        any_length = name.startswith("pair") and key in ("a", "b", "values")
        versions = invalid_versions(value, any_length) if isinstance(value, torch.Tensor) else {}
        if isinstance(value, net.Packing):
            versions = {"of fewer rows": packed([3, 5]), "of more rows": packed([3, 7])}
        if isinstance(value, int):
            versions = {"negative": -1, "a fraction": value + 0.5}
        for fault, version in versions.items():
            try:
                with torch.set_grad_enabled(gradients):
                    call(**{key: version})
            except REFUSALS:
                continue
            accepted.append(f"{key} {fault}")
    assert accepted == []


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize(("name", "key"), [("pair_dots", "b"), ("edge_mean", "neighbour")])
def test_channels_that_differ_are_refused(name, key, channels):
    call = calls([3, 6], channels)[name]
    with pytest.raises(ValueError, match=f"`{key}` has the shape"):
        call(**{key: call.arguments[key][:, :8]})


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("row", [-1, 9])
@pytest.mark.parametrize(("name", "key"), [("add_rows", "rows"), ("take_rows", "rows"), ("pair_sum", "second")])
def test_row_numbers_just_out_of_range_are_refused(name, key, row, channels):
    with pytest.raises((IndexError, RuntimeError)):
        calls([3, 6], channels)[name](**{key: torch.full((18,), row)})


SHAPES = st.lists(st.sampled_from([0, 1, 3, 8, 12, 16]), max_size=3)


@settings(max_examples=150)
@given(
    shape=st.one_of(st.just([3, 8]), SHAPES),
    added=st.one_of(st.none(), st.just([3, 16]), SHAPES),
    dtypes=st.lists(st.sampled_from([torch.float32] * 3 + [torch.float64, torch.int64]), min_size=2, max_size=2),
)
def test_layer_accepts_and_refuses_the_same_inputs_as_torch(shape, added, dtypes):
    torch.manual_seed(0)
    ours, theirs = net.Layer(8, 16), torch.nn.Linear(8, 16)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(shape).to(dtypes[0])
    add = None if added is None else torch.randn(added).to(dtypes[1])
    try:
        expected = theirs(x) if add is None else theirs(x) + add
    except RuntimeError:
        with pytest.raises(RuntimeError):
            ours(x, add)
    else:
        torch.testing.assert_close(ours(x, add), expected)


@pytest.mark.parametrize("activation", ["gelu", "ReLU", torch.relu])
def test_an_unknown_activation_is_refused(activation):
    with pytest.raises(ValueError, match="Choose from: relu, silu, elu"):
        net.layers([8, 16], activation)


@pytest.mark.parametrize("offsets", [[0, 3, 9], [0, 3], [1, 5], [0, 7, 5], [0, -1, 5], [], [[0, 5]], [0.0, 5.0]])
def test_offsets_that_do_not_fit_five_rows_are_refused(offsets):
    with pytest.raises((ValueError, TypeError), match="offsets"):
        net.Packing(torch.tensor(offsets), 5, CPU)


@pytest.mark.parametrize("channels", CHANNELS)
def test_neighbour_tables_with_gaps_repeats_or_edges_across_clouds(channels):
    by_name = calls([3, 6], channels)
    gaps = by_name["edge_mean"].arguments["rows"].flip(1)
    repeated = gaps.max(1, keepdim=True).values.expand(-1, 8)
    across_clouds = torch.arange(9).flip(0)[:, None]
    for rows in (gaps, repeated, across_clouds):
        assert_equal_to_definition(by_name["edge_mean"], ["centre", "neighbour"], rows=rows)
        assert_equal_to_definition(by_name["partners"], [], rows=rows)
    for rows in (gaps, repeated, torch.arange(9)[:, None]):
        assert_equal_to_definition(by_name["both_ways"], [], rows=rows)
    with pytest.raises(IndexError, match="own cloud"):
        by_name["both_ways"](rows=across_clouds)
    with pytest.raises(IndexError, match="there are 9 rows"):
        by_name["edge_mean"](rows=torch.full((9, 1), 9))


@pytest.mark.parametrize("coordinates", [1, 3])
def test_an_angular_search_needs_eta_and_phi(coordinates):
    with pytest.raises(ValueError, match=r"\(any, 2\)"):
        net.neighbours(torch.rand(30, coordinates), packed([30]), 4, angular=True)


def test_a_maximum_does_not_hide_nan():
    values = torch.tensor([[1.0], [torch.nan], [2.0]]).repeat(1, 16)
    assert net.cloud_max(values, packed([3])).isnan().all()


@pytest.mark.parametrize("name", ["cloud_sum", "pair_sum", "edge_mean"])
def test_a_float64_argument_is_not_rounded(name):
    call = calls([3, 6], 16)[name]
    key = next(key for key in ("weights", "neighbour") if key in call.arguments)
    assert_equal_to_definition(call, [key], **{key: call.arguments[key].double()})


@pytest.mark.parametrize("name", OPERATIONS)
def test_torchs_default_type_does_not_matter(name):
    call = calls([3, 6], 16)[name]
    expected = call()
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(call(), expected)
    finally:
        torch.set_default_dtype(torch.float32)
