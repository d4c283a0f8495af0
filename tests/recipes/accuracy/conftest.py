import pytest

from support import hard_cases


@pytest.fixture(scope="session")
def plain():
    return hard_cases.plain(hard_cases.patterns(test=120), steps=80)
