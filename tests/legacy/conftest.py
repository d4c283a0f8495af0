from support.fixtures import clean_surroundings  # noqa: F401
