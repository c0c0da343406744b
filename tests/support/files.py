"""Events as dictionaries of branches, and the files made from them."""

import json
import re
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

from scouting_sr.core.io.files import open_file

PROJECT = Path(__file__).parents[2]
SAMPLES = PROJECT.parent / "shared" / "data"
WRITTEN_BY_ROOT = PROJECT / "tests" / "data" / "written_by_root"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="the reference samples are not beside the checkout")

OFFLINE = ("Jet_*", "Electron_*")
IDS = ("run", "luminosityBlock", "event")


def read(path, stop=None, tree="Events"):
    """Every branch but the counters."""
    with uproot.open({str(path): None}) as file:
        names = [name for name in file[tree].keys() if not re.match("n[A-Z]", name)]  # noqa: SIM118 (not a dict)
        return file[tree].arrays(filter_name=names, entry_stop=stop, how=dict)


def entries_of(source, name, size=10_000):
    """Read one branch in chunks, and return a list of values for each entry."""
    entries = []
    for chunk in source.chunks([name], size):
        values, offsets = chunk.columns[name]
        entries += [part.tolist() for part in (values[:, None] if offsets is None else np.split(values, offsets[1:-1]))]
    return entries


def read_entries(path, name, size=10_000):
    with open_file(str(path)) as file:
        return entries_of(file.source(None), name, size)


def write(path, branches, tree="Events", basket=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not branches:  # uproot cannot write such a tree.
        return Path(shutil.copy(PROJECT / "tests" / "data" / "no_branches.root", path))
    branches = {name: ak.to_packed(ak.Array(values)) for name, values in branches.items()}
    size = len(next(iter(branches.values()), []))
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        written = file.mktree(tree, {name: values.type.content for name, values in branches.items()})
        for start in range(0, size, basket or max(size, 1)):
            written.extend(take(branches, slice(start, start + (basket or size))))
    return path


def write_rntuple(path, branches):
    with uproot.recreate(path) as file:
        file.mkrntuple("Events", take(branches, slice(150))).extend(take(branches, slice(150, None)))
    return Path(path)


def write_parquet(path, branches):
    ak.to_parquet(ak.Array(branches), path, row_group_size=150)
    return Path(path)


def text(path, content):
    Path(path).write_text(content, encoding="utf-8")
    return Path(path)


def as_data(branches):
    entry = np.arange(len(branches["run"]))
    return without(branches, "GenJet_*") | {
        "run": (1000 + entry // 1000).astype("u4"),
        "luminosityBlock": (1 + entry % 1000 // 50).astype("u4"),
    }


def take(branches, rows):
    return {name: values[rows] for name, values in branches.items()}


def only(branches, *patterns):
    return {name: values for name, values in branches.items() if any(fnmatchcase(name, p) for p in patterns)}


def without(branches, *patterns):
    return {name: values for name, values in branches.items() if name not in only(branches, *patterns)}


def flat(values):
    return ak.to_numpy(ak.ravel(values))


def poked(values, positions, value):
    """A jagged array with `value` at some positions of its flattened content."""
    content = flat(values).copy()
    content[positions] = value
    return ak.unflatten(content, ak.num(values))


def pairs(run, table="objects"):
    """A prepared dataset's columns, with its split, in an order that depends on content alone."""
    parts = []
    for path in sorted(Path(run).glob(f"dataset/[tv]*/{table}/*.parquet")):
        stored = pq.read_table(path)
        parts.append({name: stored[name].to_numpy() for name in stored.column_names})
        parts[-1]["split"] = np.full(len(stored), ["train", "validation", "test"].index(path.parts[-3]))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort([columns[name] for name in ("split", "pt", "phi", "eta") if name in columns])
    return {name: values[order] for name, values in columns.items()}


def assert_same_pairs(first, second, tables=("objects", "particles"), rtol=0.0):
    for table in tables:
        ours, theirs = pairs(first, table), pairs(second, table)
        assert ours.keys() == theirs.keys()
        for name in ours.keys() - {"meta.file", "meta.entry", "meta.digest"}:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=rtol, err_msg=name)


def manifest(run):
    return json.loads(Path(run, "dataset", "dataset.json").read_text())


def cut_flow(run):
    return manifest(run)["cut_flow"]


def model_json(run):
    return json.loads(Path(run, "model", "model.json").read_text())


def assert_agree(run, ours, theirs):
    """99.9% of objects within 0.001 s_q and the rest within 0.1 s_q, from flat columns by field."""
    state = model_json(run)["state"]
    kinds = model_json(run)["declaration"]["task"]["targets"]
    worst = 0
    for name, scale in zip(state["learned"], state["whitening"]["scales"], strict=True):
        a, b = (np.asarray(side[name], float) for side in (ours, theirs))
        assert len(a) == len(b) > 0
        apart = (
            np.log1p(a) - np.log1p(b) if "SignedLog" in kinds[name]["kind"] else (a - b + np.pi) % (2 * np.pi) - np.pi
        )
        worst = np.maximum(worst, np.abs(apart) / scale)
    assert worst.max() < 0.1
    assert np.count_nonzero(worst > 1e-3) <= max(1, 1e-3 * len(worst))


def collection(branches, name):
    return {key.removeprefix(f"{name}_"): flat(values) for key, values in only(branches, f"{name}_*").items()}
