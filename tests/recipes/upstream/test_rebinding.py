import pytest

from neutron_recipes.upstream.rebinding import rebound

FACTOR = 2


def scaled(values, offset=1, *, sign=-1):
    return [sign * (FACTOR * value + offset) for value in values]


def test_only_the_copy_sees_the_replacement():
    assert rebound(scaled, FACTOR=10)([1]) == [-11]
    assert scaled([1]) == [-3]


def test_a_name_that_is_gone_raises():
    with pytest.raises(AttributeError, match="scaled does not use 'GAIN'"):
        rebound(scaled, GAIN=10)
