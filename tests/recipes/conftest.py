from support.fixtures import clean_surroundings  # noqa: F401
from support.judging import summarize
from support.memos import memos  # noqa: F401


def pytest_terminal_summary(terminalreporter):
    """The sweep's figures. docs/benchmarks.md says what they mean."""
    reports = (each for group in terminalreporter.stats.values() for each in group)
    calls = [each for each in reports if getattr(each, "when", None) == "call"]
    results = [dict(each.user_properties).get("sweep") for each in calls]
    if len(results := list(filter(None, results))) > 20:
        terminalreporter.section("sweep")
        terminalreporter.write_line(summarize(results))
