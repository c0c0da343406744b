"""What a field's declaration accepts and switches on."""

import math

import pytest

import scouting_sr as sr

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("value", "valid"),
    [(20.0, True), (14_000, True), (14_001, False), (0.0, False), (1e-38, False), (math.nan, False), (math.inf, False)],
)
def test_a_momentum_is_valid_within_its_range(value, valid):
    assert sr.Kinematics.specs()["pt"].accepts(value) == valid


def test_a_field_without_limits_still_refuses_the_placeholder_of_float32():
    assert sr.FieldSpec().accepts(-1e20)
    assert not sr.FieldSpec().accepts(3.4e38)


def test_a_declared_scaling_with_momentum_overrules_the_unit():
    assert sr.FieldSpec(unit="GeV").scales_with_momentum
    assert not sr.FieldSpec(unit="GeV", scales_with_momentum=False).scales_with_momentum
    assert sr.FieldSpec(unit="MeV/c", scales_with_momentum=True).scales_with_momentum
    assert not sr.FieldSpec(unit="cm").scales_with_momentum
