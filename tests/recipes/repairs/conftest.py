import pytest

pytest.register_assert_rewrite("support.faults")


def pytest_generate_tests(metafunc):
    for name in {"wrong", "sound"}.intersection(metafunc.fixturenames):
        cases = metafunc.cls.parameters(getattr(metafunc.cls, name))
        metafunc.parametrize((name, "recipe_type"), cases)
