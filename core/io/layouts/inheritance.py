"""Gives an object type that was derived with `replace` the layout sections of its parent type.

A layout is a TOML file that says which branches give each field. It has sections such as [NAME.online], one for each
table (group of fields) of a type, and may set cone radii. A type made by `parent.replace(name="my_jet", ...)` needs no
sections of its own: `LayoutCatalogue` calls `with_inherited_sections`, which copies [PARENT.online] to [CHILD.online].
Two types can then read the same branches, so the toy simulation calls `one_type_per_collection` to write them only
once.

A `declaration` is an object type, and `declaration.anchor` names its main table, usually "online".
"""

from collections.abc import Callable, Collection, Iterator, Sequence

from scouting_sr.core.interfaces.event import IDENTIFIERS
from scouting_sr.core.interfaces.object_type import ObjectType, required_fields
from scouting_sr.core.interfaces.simulator import Simulator
from scouting_sr.schemas.errors import UsageError
from scouting_sr.schemas.layout import Geometry, Header, Layout, Section, SectionName


def lineage(declaration: ObjectType) -> Iterator[ObjectType]:
    """Yield a type, then the type that it was derived from, and so on."""
    yield declaration
    if declaration.derived_from is not None:
        yield from lineage(declaration.derived_from)


def with_inherited_sections(layout: Layout, derived: Sequence[ObjectType], built_in: Collection[Layout]) -> Layout:
    """Return the layout with the sections and radii that each `derived` type inherits, under that type's name."""
    sections = dict(layout.sections)
    geometry = dict(layout.geometry)
    for declaration in derived:
        of_type = _layout_of_type(layout, declaration, built_in)
        sections |= of_type.sections
        geometry |= of_type.geometry
    return layout.replace(sections=sections, geometry=geometry)


def _layout_of_type(layout: Layout, declaration: ObjectType, built_in: Collection[Layout]) -> Layout:
    """Return only one type's sections and radii: its parent's, overridden field by field with the type's own.

    A type that is described in full, here or in a `built_in` layout, is another collection than its parent's, and
    inherits nothing.
    """
    name = declaration.name
    sections = {key: value for key, value in layout.sections.items() if SectionName.parse(key).object_type == name}
    geometry = {name: layout.geometry[name]} if name in layout.geometry else {}
    own_layout = Layout(name=layout.name, header=Header(), sections=sections, geometry=geometry)

    parent = declaration.derived_from
    if parent is None or any(_describes_in_full(candidate, declaration) for candidate in [layout, *built_in]):
        return own_layout
    parent_layout = _layout_of_type(layout, parent, built_in)
    return _adapted_to_child(parent_layout, parent, declaration).merged(own_layout)


def _describes_in_full(layout: Layout, declaration: ObjectType) -> bool:
    """Return whether the type's own sections give all required fields of its online and its true objects."""
    schemas = declaration.file_tables()
    for table in [declaration.anchor, *declaration.truth_tables()]:
        sections = layout.sections.get(f"{declaration.name}.{table}".lower(), ())
        required = required_fields(schemas[table])
        if not any(all(section.entry(field) for field in required) for section in sections):
            return False
    return True


def _adapted_to_child(layout: Layout, parent: ObjectType, child: ObjectType) -> Layout:
    """Return a layout of the parent's sections and radii under the child's name, cut down to what the child reads."""
    fields_by_table = {table.lower(): list(schema) for table, schema in child.file_tables().items()}
    fields_by_table["offline_event"] = list(IDENTIFIERS)
    declared_inputs = {name.lower() for name in [*child.fields, *child.features]}

    sections = {}
    for key, alternatives in layout.sections.items():
        table = SectionName.parse(key).table
        if table in ("extra", "predict"):
            # An extra input or a predicted quantity cannot have the name of a field.
            kept = _with_entries(alternatives, lambda name: name not in declared_inputs)
        elif table in fields_by_table:
            readable = {"where", *(field.lower() for field in fields_by_table[table])}
            kept = _with_entries(alternatives, readable.__contains__)
        else:
            continue
        sections[f"{child.name}.{table}"] = kept

    geometry = {}
    if parent.name in layout.geometry:
        geometry[child.name] = _inherited_radii(layout.geometry[parent.name], parent, child)
    return Layout(name=layout.name, header=Header(), sections=sections, geometry=geometry)


def _with_entries(sections: Sequence[Section], keep: Callable[[str], bool]) -> tuple[Section, ...]:
    """Return the sections with only the entries whose lower-case names pass `keep`."""
    return tuple(
        section.replace(entries={name: entry for name, entry in section.entries.items() if keep(name.lower())})
        for section in sections
    )


def _inherited_radii(radii: Geometry, parent: ObjectType, child: ObjectType) -> Geometry:
    """Return the parent's radii, less those that would overrule a radius which the child has changed."""
    if _declared_cloud_radius(child) != _declared_cloud_radius(parent):
        radii = radii.replace(cloud_radius=None)
    if _declared_match_radius(child) != _declared_match_radius(parent):
        radii = radii.replace(match_radius=None)
    return radii


def _declared_cloud_radius(declaration: ObjectType) -> object:
    """Return the cone radius within which particles are gathered around each object (the type's "cloud").

    If the cloud has no `radius`, the cloud itself is returned, so that any change to it counts as a change of radius.
    """
    return getattr(declaration.cloud, "radius", declaration.cloud)


def _declared_match_radius(declaration: ObjectType) -> object:
    """Return the radius within which online objects are matched to offline ones.

    If there is no such setting, the matcher or the task is returned, so that any change to it counts.
    """
    matcher = getattr(declaration.task, "match", declaration.task)
    return getattr(matcher, "within", matcher)


def one_type_per_collection(declarations: Sequence[ObjectType], layout: Layout) -> list[ObjectType]:
    """Return the types to simulate, so that no collection is written twice into one file.

    A derived type reads its parent's branches. If both have the same simulator, the same objects serve both types.

    Raises:
        UsageError: if two types with different simulators would write the same collection.
    """
    # The types with a `Simulator` all write their branches into one file.
    in_shared_detector = [declaration for declaration in declarations if isinstance(declaration.simulator, Simulator)]
    # A parent is preferred as the writer, since its children may read fewer of the branches.
    parents_first = sorted(in_shared_detector, key=lambda declaration: len(list(lineage(declaration))))
    writers: dict[str, ObjectType] = {}
    redundant = set()
    for declaration in parents_first:
        sections = layout.find(declaration.name, declaration.anchor)
        collection = sections[0].collection if sections else None
        writer = writers.setdefault(collection or declaration.name, declaration)
        if writer is declaration:
            continue
        if writer.simulator != declaration.simulator:
            raise UsageError(
                f"The simulators of {writer.name} and {declaration.name} would both write the collection {collection}.",
                f"Take one at a time, or give one of them its own collections in its {layout.name}.toml.",
            )
        redundant.add(declaration.name)
    return [declaration for declaration in declarations if declaration.name not in redundant]
