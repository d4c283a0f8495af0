"""The migration itself: lines of Python in, changed lines and findings out."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from neutron_migrate import api
from neutron_migrate.diagnostics import Code, Diagnostic, FileError, Findings, Refusal
from neutron_migrate.layout import Style
from neutron_migrate.mentions import find_mentions, mock_through
from neutron_migrate.names import Names, NewImport, new_home
from neutron_migrate.options import Options
from neutron_migrate.pragmas import Pragmas
from neutron_migrate.references import Form, OldImport, Reference, Usage
from neutron_migrate.rewrite.calls import CallWriter
from neutron_migrate.rewrite.imports import Changes, ImportChange, ImportWriter
from neutron_migrate.scopes import Scopes, local_name
from neutron_migrate.source import Fragment, Hunk, Located, Source, apply_hunks, parse
from neutron_migrate.verdicts import Action, Judge, Verdict, internal_name


def migrate_lines(
    lines: Sequence[str], options: Options, fragments: Sequence[Fragment] = ()
) -> tuple[list[Hunk], Findings]:
    source = Source(lines)
    try:
        tree = parse(source.text)
    except SyntaxError as error:
        raise FileError(Code.SYNTAX, error.msg, error.lineno or 1, error.offset or 1) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise FileError(Code.SYNTAX, f"Python cannot parse this file: {error}") from error
    pragmas = Pragmas.read(source.text)
    if pragmas.skip_file:
        return [], Findings(opted_out=1)

    findings = _Migration(source, tree, pragmas, options, fragments).run()
    hunks = source.hunks()
    if hunks:
        try:
            parse(apply_hunks(source.text, hunks))
        except SyntaxError as error:
            message = f"the rewritten code would not parse: {error.msg}"
            raise FileError(Code.INTERNAL_ERROR, message) from error
    return hunks, findings


class _Migration:
    """Gathers, then decides, then edits."""

    def __init__(
        self,
        source: Source,
        tree: ast.Module,
        pragmas: Pragmas,
        options: Options,
        fragments: Sequence[Fragment],
    ) -> None:
        self._source = source
        self._pragmas = pragmas
        self._options = options
        self._fragments = fragments
        self._style = Style.infer(source, tree, options.line_length)
        self._scopes = Scopes(tree)
        self._usage = Usage(self._scopes, fragments)
        self._judge = Judge(source, self._scopes, options)
        self._findings = Findings()
        self._exported = _names_in_dunder_all(self._scopes)
        self._verdicts: dict[Reference, Verdict] = {}
        self._staying: set[OldImport] = set()
        """Imports that must go on naming the module that they name now."""
        self._name_needed: set[OldImport] = set()
        """Imports whose name must go on existing."""
        self._changes: Changes = defaultdict(ImportChange)

    def run(self) -> Findings:
        mocked = self._report_mentions()
        for reference in self._usage.references:
            self._decide(reference, mocked)
        for old in self._usage.imports.values():
            self._examine(old)
        self._leave_uses_of_staying_imports()
        self._hold_back_input_specs()

        moving: dict[ast.AST, tuple[str, str]] = {
            old.alias: new_home(old.symbol, self._options.to)
            for old in self._usage.imports.values()
            if old.symbol and old not in self._staying
        }
        names = Names(self._scopes, self._fragments, moving)
        # Backwards, so that a call is rewritten after the uses inside its arguments.
        for reference in sorted(self._verdicts, key=lambda r: self._position(r.place))[::-1]:
            self._apply(reference, self._verdicts[reference], names)
        for old in self._usage.imports.values():
            self._settle(old, names)
        ImportWriter(self._source, self._scopes, self._style, self._changes).write()

        unique = dict.fromkeys(self._findings.diagnostics)
        self._findings.diagnostics = sorted(unique, key=lambda d: (d.line, d.column))
        return self._findings

    def _position(self, place: Located | Fragment) -> tuple[int, int]:
        if isinstance(place, Fragment):
            return place.line, place.column
        return place.lineno, len(self._source.before(self._source.span(place)[0])) + 1

    def _report(self, place: Located | Fragment, problem: Refusal) -> None:
        if not self._pragmas.cover(place):
            diagnostic = Diagnostic(problem.code, problem.message, *self._position(place))
            self._findings.diagnostics.append(diagnostic)

    def _report_mentions(self) -> set[str | None]:
        """Returns the names that this file mocks."""
        mentions = list(find_mentions(self._scopes, self._usage, self._fragments))
        for reference in self._usage.references:
            if mock := mock_through(reference, self._scopes):
                mentions.append(mock)
                self._verdicts[reference] = Verdict(Action.LEAVE)
        for mention in mentions:
            if mention.module == api.PIPELINE or self._options.to == "recipes":
                self._report(mention.place, Refusal(mention.code, mention.message))
        return {mention.mocked for mention in mentions if mention.mocked}

    def _is_opted_out(self, old: OldImport) -> bool:
        ends = {old.statement.lineno, old.statement.end_lineno}
        return self._pragmas.cover(old.alias) or not self._pragmas.lines.isdisjoint(ends)

    def _decide(self, reference: Reference, mocked: set[str | None]) -> None:
        node = reference.call or reference.place
        if reference in self._verdicts:
            verdict = self._verdicts[reference]
        elif any(map(self._is_opted_out, reference.imports)) or self._pragmas.cover(node):
            self._findings.opted_out += 1
            verdict = Verdict(Action.LEAVE)
        elif reference.symbol in mocked:
            problem = Refusal(Code.MOCK, f"this file mocks `{reference.symbol}`")
            verdict = Verdict(Action.LEAVE, problem)
        else:
            verdict = self._judge.decide(reference)
        self._verdicts[reference] = verdict
        if verdict.problem:
            self._report(reference.place, verdict.problem)
        if verdict.action is Action.LEAVE:
            self._staying.update(reference.imports)

    def _examine(self, old: OldImport) -> None:
        """Find the reasons to keep an import that lie outside its uses."""
        if old.is_tested:
            self._name_needed.add(old)
        if old.form is Form.PACKAGE:
            self._staying.add(old)
        elif self._is_opted_out(old):
            self._findings.opted_out += not old.references
            self._staying.add(old)
        elif old.symbol and old.symbol not in api.LEGACY_NAMES:
            self._report(old.alias, internal_name(old.symbol))
            self._staying.add(old)
        elif old.also_provides:
            message = f"`{old.also_provides.id}` may rely on this import of the old module"
            self._report(old.alias, Refusal(Code.INTERNAL_NAME, message))
            self._staying.add(old)
        elif (not old.symbol or old.symbol in api.SUCCESSORS) and (why := self._why_exported(old)):
            self._name_needed.add(old)
            if self._judge.release(old.module) in api.OLDER_RELEASES:
                self._staying.add(old)
            if self._options.to == "recipes" or old in self._staying:
                self._report(old.alias, Refusal(Code.RE_EXPORT, f"`{old.alias.name}` {why}"))

    def _why_exported(self, old: OldImport) -> str | None:
        names = api.LEGACY_NAMES if old.form is Form.STAR else {local_name(old.alias)}
        if not old.references:
            return "is not used here, so it may be a re-export or a test for the module"
        if old.scope is self._scopes.module:
            if not self._options.imported_elsewhere.isdisjoint(names):
                return "is imported from this module by another file"
            is_public = self._options.is_package_init or not self._exported.isdisjoint(names)
            if is_public or (old.symbol and old.alias.asname == old.symbol):
                return "is re-exported"
        return "is a class attribute" if isinstance(old.scope.node, ast.ClassDef) else None

    def _keeps_spelling(self, reference: Reference, verdict: Verdict) -> bool:
        """Whether a moved use goes on reaching its target through the name it has now."""
        forms = {old.form for old in reference.imports}
        if verdict.fixed_spelling or forms <= {Form.SYMBOL, Form.STAR}:
            return True
        assert reference.symbol
        is_home = new_home(reference.symbol, self._options.to)[0] == reference.module
        return is_home or (self._options.to == "legacy" and forms == {Form.MODULE})

    def _leave_uses_of_staying_imports(self) -> None:
        for reference, verdict in self._verdicts.items():
            if (
                verdict.action is Action.MOVE
                and self._keeps_spelling(reference, verdict)
                and not self._staying.isdisjoint(reference.imports)
            ):
                verdict.action = Action.LEAVE
                self._staying.update(reference.imports)

    def _hold_back_input_specs(self) -> None:
        from_pipeline = {r: v for r, v in self._verdicts.items() if r.module == api.PIPELINE}
        is_left = any(
            reference.symbol in api.SPEC_CONSUMERS and verdict.action is Action.LEAVE
            for reference, verdict in from_pipeline.items()
        )
        uses_sibling = not self._options.is_in_executorch_tests and any(
            f"{getattr(statement, 'module', '')}.{alias.name}.".lstrip(".").startswith(
                api.SPEC_CONSUMING_MODULES
            )
            for statement, _ in self._scopes.imports
            for alias in statement.names
        )
        if not (is_left or uses_sibling):
            return
        for reference, verdict in from_pipeline.items():
            if reference.symbol in api.SPEC_PRODUCERS and verdict.action is Action.MOVE:
                verdict.action = Action.LEAVE
                self._staying.update(reference.imports)
                message = f"`{reference.symbol}` stays: ExecuTorch's functions refuse our specs"
                self._report(reference.imports[0].alias, Refusal(Code.SPEC_HELD_BACK, message))
        self._leave_uses_of_staying_imports()

    def _import(self, reference: Reference, names: Names, module: str, name: str | None) -> str:
        new = names.choose(module, name, [old.scope for old in reference.imports])
        for old in reference.imports:
            self._changes[old.alias].add.add(new)
        return new.local

    def _apply(self, reference: Reference, verdict: Verdict, names: Names) -> None:
        symbol, call = reference.symbol, reference.call
        self._findings.calls_found += bool(call and symbol in api.SUCCESSORS)
        if verdict.action is Action.LEAVE or symbol is None:
            return
        if verdict.action is Action.MOVE:
            self._move(reference, symbol, verdict, names)
        if call and (verdict.recipe or verdict.renamed_arguments):
            style = None if self._judge.is_in_f_string(call) else self._style
            writer = CallWriter(call, self._source, style)
            if verdict.recipe:
                local = partial(self._import, reference, names, api.RECIPES)
                writer.to_recipe(symbol, verdict.recipe, local)
                self._findings.calls_rewritten += 1
                self._findings.random_calibrations += verdict.recipe.calibrates_on_noise
            else:
                writer.to_current_signature(symbol, verdict.renamed_arguments)

    def _move(self, reference: Reference, symbol: str, verdict: Verdict, names: Names) -> None:
        home = new_home(symbol, self._options.to)
        if not self._keeps_spelling(reference, verdict):
            assert not isinstance(reference.place, Fragment)
            if self._options.to == "legacy":
                text = f"{self._import(reference, names, api.LEGACY, None)}.{symbol}"
            else:
                text = self._import(reference, names, *home)
            self._source.replace(*self._source.span(reference.place), text)
            return
        for old in reference.imports:
            if old.form is not Form.STAR or self._options.to == "legacy":
                self._name_needed.add(old)
            elif old not in self._name_needed:
                self._changes[old.alias].add.add(NewImport(*home, symbol))

    def _settle(self, old: OldImport, names: Names) -> None:
        """Remove an old import, and bind its name anew if that is still needed."""
        if old in self._staying:
            return
        local = local_name(old.alias)
        successor = None
        if old.symbol and (old in self._name_needed or old.symbol not in api.SUCCESSORS):
            home = new_home(old.symbol, self._options.to)
            successor = NewImport(*home, local, is_re_export=old.alias.asname == old.symbol)
        elif old in self._name_needed and old.form is Form.DOTTED:
            successor = names.choose(api.LEGACY, None, [old.scope])
        elif old in self._name_needed:
            successor = NewImport(api.LEGACY, "*" if old.form is Form.STAR else None, local)
        if successor and successor.module == old.module:
            return
        self._changes[old.alias].remove = True
        if successor:
            self._changes[old.alias].add.add(successor)


def _names_in_dunder_all(scopes: Scopes) -> set[str]:
    mentions = [
        *scopes.binders.get("__all__", ()),
        *(name for name, _ in scopes.uses if name.id == "__all__"),
    ]
    statements = (
        next(parent for parent in scopes.ancestors(node) if isinstance(parent, ast.stmt))
        for node in mentions
    )
    return {
        node.value
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
