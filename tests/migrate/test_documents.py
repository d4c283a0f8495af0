"""Notebooks and Markdown."""

import json
from textwrap import indent

import pytest

from migrate.helpers import (
    AFTER,
    BEFORE,
    EDGE,
    IMPORT_EDGE,
    IMPORT_LOWER,
    LOWER,
    OLD,
    assert_migrates,
    assert_unchanged,
)

CALL = f"{EDGE}(m, s)"


def notebook(*sources: str, as_lines: bool = True, **dump) -> str:
    cells = [
        {
            "cell_type": "code",
            "outputs": [{"text": [BEFORE, "é"], "source": 1e-07}],
            "source": source.splitlines(keepends=True) if as_lines else source,
        }
        for source in sources
    ]
    prose = {"cell_type": "markdown", "source": [BEFORE]}
    text = json.dumps({"cells": [prose, *cells], "nbformat": 4}, **{"indent": 1, **dump})
    return text.replace("1e-07", "1E-7")


@pytest.mark.parametrize("text", ['{"cells": [', "[]", '{"worksheets": []}', '{"cells": [{}]}'])
def test_a_broken_notebook(text):
    assert_unchanged(text, "NM901", path="a.ipynb")


@pytest.mark.parametrize("cell", [f"%%bash\n{BEFORE}", f"!python -m {OLD}", f"{BEFORE}if"])
def test_the_old_module_outside_python(cell):
    assert_unchanged(notebook(cell), "NM206", path="a.ipynb")


@pytest.mark.parametrize(
    "style", [{}, {"ensure_ascii": False}, {"indent": "\t"}, {"as_lines": False}]
)
def test_imports_and_calls_in_different_cells(style):
    assert_migrates(
        notebook(f"# é\n{IMPORT_EDGE}, to_edge_program", "", f"{CALL}\n", **style),
        notebook(
            f"# é\nfrom neutron_legacy import to_edge_program\n{IMPORT_LOWER}",
            "",
            f"{LOWER}\n",
            **style,
        ),
        path="a.ipynb",
    )


@pytest.mark.parametrize(
    "magic",
    [
        "%load_ext autoreload",
        "!echo it's \\\n  (",
        "%%time",
        "files = !ls",
        "for x in y:\n    %time f(x)",
        "pip install torch",
        "model?",
        "x = (a\n% b\n!= c)\n%ls",
    ],
)
def test_magics_are_untouched(magic):
    assert_migrates(notebook(f"{magic}\n{BEFORE}"), notebook(f"{magic}\n{AFTER}"), path="a.ipynb")


@pytest.mark.parametrize("cell", [f"1\n%time {CALL}", f"(\n{CALL}", f"'\0'\n{CALL}"])
def test_a_call_that_cannot_be_edited_keeps_its_function(cell):
    findings = assert_migrates(
        notebook(IMPORT_EDGE, cell),
        notebook(f"from neutron_legacy import {EDGE}", cell),
        "NM106",
        path="a.ipynb",
    )
    assert (findings.diagnostics[0].cell, findings.diagnostics[0].line) == (3, 2)


def test_a_legacy_import_in_a_cell_that_does_not_parse():
    broken = notebook(f"from neutron_legacy import {EDGE}\n\N{NO-BREAK SPACE}{CALL}")
    assert_unchanged(broken, "NM206", path="a.ipynb")
    assert_unchanged(broken, path="a.ipynb", to="legacy")


def test_a_magic_that_ends_its_cell_with_a_backslash():
    assert_migrates(notebook(f"{BEFORE}!ls \\"), notebook(f"{AFTER}!ls \\"), path="a.ipynb")


def test_a_call_in_a_cell_above_its_imports():
    assert_migrates(
        notebook(CALL, IMPORT_EDGE, IMPORT_EDGE),
        notebook(LOWER, IMPORT_LOWER, IMPORT_LOWER),
        path="a.ipynb",
    )


@pytest.mark.parametrize(
    "page",
    [
        f"Use `{IMPORT_EDGE}`.\n",
        f"```diff\n{BEFORE}```\n",
        f"````text\n```python\n{BEFORE}```\n````\n",
        f"<!-- neutron-migrate: skip-file -->\n```python\n{BEFORE}```\n",
    ],
)
def test_markdown_that_is_left(page):
    assert_unchanged(page, path="a.md")


@pytest.mark.parametrize("block", [f"```pycon\n>>> {IMPORT_EDGE}\n```", f"```\n{BEFORE}```"])
def test_a_block_that_is_not_plain_python_is_reported(block):
    findings = assert_unchanged(f"# Title\n\n{block}\n", "NM206", path="a.md")
    assert findings.diagnostics[0].line == 4


@pytest.mark.parametrize(
    "fence", ["```python", "~~~py", '```Python title="a"', "```{code-cell} ipython3"]
)
@pytest.mark.parametrize(
    ("lead", "margin"), [("", ""), ("1. Do", "   "), ("", "> "), ("!!! note", "    ")]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_python_blocks(fence, lead, margin, newline):
    def page(first: str, second: str) -> bytes:
        blocks = f"{fence}\n{first}\n{fence[:3]}\n{fence}\n{second}\n{fence[:3]}\n"
        return (
            b"caf\xe9\n\n" + f"{lead}\n\n{indent(blocks, margin)}".replace("\n", newline).encode()
        )

    assert_migrates(
        page(f"{IMPORT_EDGE}, to_edge_program", CALL),
        page(f"from neutron_legacy import to_edge_program\n{IMPORT_LOWER}", LOWER),
        path="a.md",
    )


def test_each_block_imports_what_it_needs():
    value = f"```python\n{IMPORT_EDGE}\ng = {EDGE}\n```\n"
    findings = assert_migrates(
        f"```python\n{BEFORE}```\n{value}",
        f"```python\n{AFTER}```\n{value.replace(OLD, 'neutron_legacy')}",
        "NM102",
        path="a.md",
    )
    assert (findings.diagnostics[0].line, findings.diagnostics[0].column) == (7, 5)
