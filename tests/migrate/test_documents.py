"""Notebooks, Markdown and reStructuredText."""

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
    migrate,
    notes,
)

CALL = f"{EDGE}(m, s, ...)"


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
    assert_unchanged(
        text.replace("[", f'["{OLD}", 1, [', 1).replace("]", "]]", 1), "NM901", path="a.ipynb"
    )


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
    assert [(d.cell, d.line) for d in findings.diagnostics if not d.code.is_note] == [(3, 2)]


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


def test_mentions_in_prose_cells_and_outputs():
    _, findings = migrate(notebook("x = 1"), path="a.ipynb")
    assert [(found.code.label, found.cell) for found in findings.diagnostics] == [
        ("NM008", 1),
        ("NM008", 2),
    ]


@pytest.mark.parametrize(
    ("path", "page", "line"),
    [
        ("a.md", f"Use `{IMPORT_EDGE}`.\n", 1),
        ("a.md", f"- a\n    - See {OLD}.\n", 2),
        ("a.md", f"```diff\n-{BEFORE}```\n", 2),
        ("a.md", f"```sh\n# {IMPORT_EDGE}\n```\n", 2),
        ("a.md", f":::{{note}}\nSee {OLD}.\n:::\n", 2),
        ("a.rst", f"Title\n=====\nSee :mod:`{OLD}`.\n", 3),
    ],
)
def test_prose_gets_a_note(path, page, line):
    assert notes(assert_unchanged(page, path=path)) == [("NM008", line)]


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("a.md", f"<!-- neutron-migrate: skip-file -->\n{OLD}\n```python\n{BEFORE}```\n"),
        ("a.rst", f".. neutron-migrate: skip-file\n\n{OLD}::\n\n{indent(BEFORE, '  ')}"),
        ("a.sh", f"# neutron-migrate: skip-file\npython -m {OLD}\n"),
    ],
)
def test_a_page_can_opt_out(path, page):
    findings = assert_unchanged(page, path=path)
    assert (findings.diagnostics, findings.opted_out) == ([], 1)


@pytest.mark.parametrize(
    "block",
    [
        f"```pycon\n>>> {IMPORT_EDGE}\n```",
        f"```\n{BEFORE}```",
        f"```text\n{BEFORE}```",
        f"```bash\npython - <<EOF; {BEFORE}EOF\n```",
        f"```{{code-block}} console\n$ python -m {OLD}\n```",
        f"\n{indent(BEFORE, '    ')}",
        f"<pre><code>\n{BEFORE}</code></pre>",
    ],
)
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


# Each a kind of file, what comes before the code, its margin, and what comes after it.
BLOCKS = [
    ("a.md", "```{code-block} python\n", "", "```\n"),
    ("a.md", "```{code-block} python\n:linenos:\n:caption: A\n\n", "", "```\n"),
    ("a.md", "```{code-cell}\n:tags: [hide-input]\n", "", "```\n"),
    ("a.md", "```{code-cell} ipython3\n---\ntags: [a]\nb:\n  c: (\n---\n", "", "```\n"),
    ("a.md", "```{testcode}\n", "", "```\n"),
    ("a.md", ":::{code-block} python\n:name: a\n", "", ":::\n"),
    ("a.md", "````{note}\nText\n```python\n", "", "```\n````\n"),
    ("a.md", "::::{tab-set}\n:::{tab-item} A\n```python\n", "", "```\n:::\n::::\n"),
    ("a.md", "````markdown\n```python\n", "", "```\n````\n"),
    ("a.md", "```{eval-rst}\n.. code-block:: python\n\n", "   ", "```\n"),
    ("a.md", "<details>\n<summary>More</summary>\n```python\n", "", "```\n</details>\n"),
    ("a.md", "- a\n  - b\n\n          ```python\n", " " * 10, "          ```\n"),
    ("a.md", "1. a\n   ```python\n", " " * 7, "   ```\n"),
    ("a.md", "Text\n\t```python\n", "\t", "\t```\n"),
    ("a.mdx", ":::tip\n```py showLineNumbers\n", "", "```\n:::\n"),
    ("a.qmd", "```{python}\n#| echo: true\n", "", "```\n"),
    ("a.rst", ".. code-block:: python\n\n", "   ", "\nText\n"),
    ("A.RST", ".. Code-Block:: Python\n\t:caption: A\n\t  long one\n\t:linenos:\n\n", "\t", "\n"),
    ("a.rst", ".. code:: python3\n", "  ", ""),
    ("a.rst", "For example::\n\n", "    ", "\n"),
    ("a.rst", ".. note::\n\n   Text\n\n   .. testcode::\n\n", " " * 6, "\n   Text\n"),
    ("a.rst", "#. First::\n\n", " " * 5, "\n   Text\n"),
    ("a.rst", "- .. sourcecode:: py\n\n", " " * 5, "\n  Text\n"),
]


@pytest.mark.parametrize(("path", "opening", "margin", "closing"), BLOCKS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_later_block_uses_an_earlier_ones_import(path, opening, margin, closing, newline):
    def page(*codes: str) -> str:
        blocks = (opening + indent(f"{code}\n", margin) + closing for code in codes)
        return "\n".join(blocks).replace("\n", newline)

    findings = assert_migrates(
        page(f"{IMPORT_EDGE}\n\nx = 1", f"if x:\n    {CALL}"),
        page(f"{IMPORT_LOWER}\n\nx = 1", f"if x:\n    {LOWER}"),
        path=path,
    )
    assert findings.diagnostics == []


@pytest.mark.parametrize(
    "later",
    [f"    {CALL}", f"<pre>{CALL}</pre>", f"```{{doctest}}\n>>> {CALL}\n```", f">>> {CALL}"],
)
def test_a_block_that_is_not_rewritten_keeps_its_function(later):
    page = f"```python\n{IMPORT_EDGE}\n```\n\n{later}\n"
    assert_migrates(page, page.replace(OLD, "neutron_legacy"), "NM106", path="a.md")


@pytest.mark.parametrize(
    "page",
    [
        f"Text\n\n>>> {IMPORT_EDGE}\n",
        f"Text::\n\n   >>> {IMPORT_EDGE}\n",
        f".. code-block:: bash\n\n   python -m {OLD}\n",
        f".. highlight:: sh\nText::\n   {IMPORT_EDGE}\n",
    ],
)
def test_rst_that_is_not_plain_python_is_reported(page):
    assert assert_unchanged(page, "NM206", path="a.rst").diagnostics[0].line == 3
