import pytest

pytest.register_assert_rewrite("support.faults")


def pytest_generate_tests(metafunc):
    for name in {"wrong", "sound"}.intersection(metafunc.fixturenames):
        cases = getattr(metafunc.cls, name)
        if "recipe_type" in metafunc.fixturenames:
            metafunc.parametrize((name, "recipe_type"), metafunc.cls.parameters(cases))
        else:
            first = next(iter(cases))
            marks = {key: () if key == first else pytest.mark.slow for key in cases}
            metafunc.parametrize(
                name, [pytest.param(cases[key], id=key, marks=marks[key]) for key in cases]
            )
