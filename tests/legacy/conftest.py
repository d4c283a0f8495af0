from support.fixtures import clean_surroundings  # noqa: F401
from support.memos import memos  # noqa: F401
