"""Code cells in a Jupyter notebook.

Only the JSON text of a changed cell's source is replaced. Dumping the notebook again would
respell its numbers, escapes and white space.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from neutron_migrate.documents.plain import mentions_in
from neutron_migrate.documents.snippets import Snippet, migrate_snippets
from neutron_migrate.model.diagnostics import Code, Diagnostic, FileError, Findings
from neutron_migrate.model.options import Options
from neutron_migrate.text.edits import apply_hunks
from neutron_migrate.text.source import plain_lines, split_lines

_PUNCTUATION = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()

Span = tuple[int, int]


def migrate(text: str, options: Options) -> tuple[str, Findings]:
    sources = code_cells(text)
    snippets = {index: Snippet(plain_lines(source)) for index, source in sources.items()}
    findings = migrate_snippets(list(snippets.values()), options)
    if findings.is_skipped:
        return text, findings
    in_code = (
        replace(found, cell=index + 1)
        for index, snippet in snippets.items()
        for found in snippet.diagnostics
    )
    findings.diagnostics = sorted(
        [*in_code, *_other_mentions(text, options)], key=lambda d: d.cell or 0
    )
    new = {i: apply_hunks(sources[i], s.hunks) for i, s in snippets.items() if s.hunks}
    return with_code_cells(text, new), findings


def with_code_cells(text: str, sources: Mapping[int, str]) -> str:
    cells = list(_elements(text, _member(text, text.index("{"), "cells")[0])) if sources else []
    pieces = []
    done = 0
    for index, source in sources.items():
        start, end = _member(text, cells[index][0], "source")
        pieces += [text[done:start], _encode_like(text[start:end], source)]
        done = end
    return "".join([*pieces, text[done:]])


def _other_mentions(text: str, options: Options) -> Iterator[Diagnostic]:
    """In prose cells, and once for each cell's outputs."""
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        is_code = cell["cell_type"] == "code"
        lines = (
            [json.dumps(cell.get("outputs"))]
            if is_code
            else plain_lines("".join(cell.get("source", "")))
        )
        for line, written in enumerate(lines, 1):
            for found in mentions_in(written, line, options, may_be_code=False):
                output = replace(found, message=f"in the cell's output, {found.message}", column=1)
                yield replace(output if is_code else found, cell=number)


def code_cells(text: str) -> dict[int, str]:
    try:
        return {
            index: "".join(cell["source"])
            for index, cell in enumerate(json.loads(text)["cells"])
            if cell["cell_type"] == "code"
        }
    except json.JSONDecodeError as error:
        message = f"the notebook is not valid JSON: {error.msg}"
        raise FileError(Code.UNREADABLE, message, error.lineno, error.colno) from error
    except (KeyError, TypeError) as error:
        message = "this is not a notebook of format 4: it needs cells, with a cell_type and source"
        raise FileError(Code.UNREADABLE, message) from error


def _elements(text: str, bracket: int) -> Iterator[Span]:
    """The values of a valid JSON array, or the keys and values of an object in turn."""
    end = bracket + 1
    while True:
        gap = _PUNCTUATION.match(text, end)
        assert gap
        if text[gap.end()] in "]}":
            return
        end = _DECODER.raw_decode(text, gap.end())[1]
        yield gap.end(), end


def _member(text: str, brace: int, key: str) -> Span:
    spans = list(_elements(text, brace))
    keys = (json.loads(text[start:end]) for start, end in spans[::2])
    return dict(zip(keys, spans[1::2], strict=True))[key]


def _encode_like(old: str, source: str) -> str:
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=old.isascii())
    spans = list(_elements(old, 0))
    spellings = {json.loads(old[start:end]): old[start:end] for start, end in spans}
    opening, closing = old[: spans[0][0]], old[spans[-1][1] :]
    separator = old[spans[0][1] : spans[1][0]] if len(spans) > 1 else f",{opening[1:]}"
    lines = (
        spellings.get(line) or json.dumps(line, ensure_ascii=old.isascii())
        for line in split_lines(source)
    )
    return opening + separator.join(lines) + closing
