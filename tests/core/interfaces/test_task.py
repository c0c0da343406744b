"""A task gets the defaults of `Task`, whether or not it derives from it."""

import pytest

import scouting_sr as sr

pytestmark = pytest.mark.quick


class RequiredMethods:
    def truth(self, fields):
        return {"truth": fields}

    def supported(self, online, truth): ...
    def pair(self, objects, events, radius): ...
    def label(self, batch, partners, events): ...
    def fit(self, setup, train): ...
    def restore(self, setup, state): ...
    def assess(self, setup, state, evidence): ...


class DerivedFromTask(RequiredMethods, sr.Task):
    pass


class DerivedFromPart(RequiredMethods, sr.Part):
    pass


class Unfinished(sr.Task):
    pass


@pytest.mark.parametrize("kind", [DerivedFromTask, DerivedFromPart])
def test_optional_methods_have_defaults(kind):
    declaration = sr.ObjectType(name="thing", fields=sr.Kinematics, task=kind())
    assert list(declaration.task.truth_read(declaration.fields)) == ["pt", "eta", "phi"]
    assert declaration.task.backbone(sr.Config()) is None
    assert declaration.task.blanks() == {}


def test_a_task_without_a_required_method_is_refused():
    with pytest.raises(sr.PluginError, match="Unfinished is not a Task; give it the method truth"):
        sr.ObjectType(name="thing", fields=sr.Kinematics, task=Unfinished())
