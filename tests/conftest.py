"""Keeps the garbage collector from walking torch's modules again and again."""

import gc

gc.set_threshold(50_000, 10, 10)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    # nanobind would report the frozen objects as leaks.
    gc.unfreeze()


def pytest_addoption(parser):
    parser.addoption("--no-memos", action="store_true", help="see tests/support/memos.py")
