"""Generate random mappers and reducers by type-directed expansion of templates."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from random import Random
from textwrap import indent

import statement_templates as statements
from expression_templates import COMPOSITE_TEMPLATES, LEAF_TEMPLATES, TYPE_VARIABLES
from program_inputs import MAPPER_LAYOUTS, REDUCER_LAYOUTS, InputLayout, generate_batches
from random_program import RandomProgram, measure_success_rate

# A record that raises runs in the interpreter, so a program that nearly always raises would test little.
_MIN_SUCCESS_RATE = 0.4
_MAX_BLOCK_DEPTH = 3
_PLACEHOLDER = re.compile(r"(?P<indentation>^ +)?(?P<sigil>\$\$?|@)(?P<name>[A-Za-z]\w*)", re.MULTILINE)
_TYPE_VARIABLE = re.compile(rf"(?<=[$_])[{''.join(TYPE_VARIABLES)}](?![A-Za-z])")


def _split_templates(text: str) -> list[str]:
    return re.split(r" ; |\n\s*", text.strip())


_SIMPLE_STATEMENTS = _split_templates(statements.SIMPLE_STATEMENTS)
_COMPOUND_STATEMENTS = statements.COMPOUND_STATEMENTS.strip().split("\n\n")


def _substitute_types(template: str, types: dict[str, str]) -> str:
    return _TYPE_VARIABLE.sub(lambda match: types.get(match[0], match[0]), template)


@cache
def _find_templates(type_name: str, is_leaf: bool) -> list[str]:
    """Return the leaf or the composite templates whose result can have the type `type_name`."""
    templates = []
    for result_type, text in (LEAF_TEMPLATES if is_leaf else COMPOSITE_TEMPLATES).items():
        pattern = re.sub("[A-Z]", lambda match: f"(?P<{match[0]}>{'|'.join(TYPE_VARIABLES[match[0]])})", result_type)
        match = re.fullmatch(pattern, type_name)
        if match:
            templates += _split_templates(_substitute_types(text, match.groupdict()))
    return templates


@dataclass
class _GenerationScope:
    """What the code at one point of a program can use.

    Attributes:
        expressions: By type, the expressions that read the input.
        variables: The type of each variable, in order of definition.
        extra_statements: The templates that are valid only here, such as `break`.
    """

    expressions: dict[str, list[str]] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    emit_template: str = "pass"
    exit_template: str = "return $mixed"
    extra_statements: tuple[str, ...] = ()
    block_depth: int = 0

    def list_variables(self, type_name: str) -> list[str]:
        return [name for name, variable_type in self.variables.items() if variable_type == type_name]


class _SourceGenerator:
    """Generates the source of one program."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._name_indices = count()
        self._helper_calls: dict[str, list[str]] = {}
        self._prologue = ""

    def generate_module(self, layout: InputLayout) -> str:
        """Return a module whose `function` reads records of `layout`."""
        rng = self._rng
        parts = ["from program_prelude import *", statements.MUTABLE_GLOBALS.strip()]
        if rng.random() < 0.05:
            parts.append(rng.choice(statements.SHADOWED_BUILTINS))
        parts += [self._generate_helper() for _ in range(rng.choice([0, 0, 0, 1, 2]))]
        outline, emit_template, exit_template, own_expressions = rng.choice(statements.OUTLINES)
        expressions = dict(layout.expressions)
        for type_name, expression in own_expressions.items():
            expressions[type_name] = [*expressions[type_name], expression]
        extra_statements = tuple(statements.CONTEXT_STATEMENTS) if "context" in outline else ()
        scope = _GenerationScope(expressions, {}, emit_template, exit_template, extra_statements)
        self._prologue = layout.prologue
        parts.append(self._expand_template(outline.strip(), scope, depth=2))
        return "\n".join(parts) + "\n"

    def _generate_helper(self) -> str:
        definition, result_type, call = self._rng.choice(statements.HELPERS)
        name = f"helper{next(self._name_indices)}"
        types = self._choose_types()
        source = self._expand_template(
            _substitute_types(definition.format(name=name), types), _GenerationScope(), depth=1
        )
        calls = self._helper_calls.setdefault(_substitute_types(f"${result_type}", types)[1:], [])
        calls.append(_substitute_types(call.format(name=name), types))
        return source

    def _choose_types(self) -> dict[str, str]:
        return {name: self._rng.choice(type_names) for name, type_names in TYPE_VARIABLES.items()}

    def _generate_expression(self, type_name: str, scope: _GenerationScope, depth: int) -> str:
        """Return an expression of `type_name` with at most `depth` levels of composite templates."""
        rng = self._rng
        variables = list(scope.variables) if type_name == "any" else scope.list_variables(type_name)
        if type_name.startswith("iter_"):
            variables += scope.list_variables(type_name.replace("iter_", "list_"))
        inputs = scope.expressions.get(type_name)
        if variables and rng.random() < (0.25 if depth > 0 else 0.6):
            return rng.choice([variables[-1], rng.choice(variables)])
        if inputs and rng.random() < (0.2 if depth > 0 else 0.75):
            return rng.choice(inputs)
        templates = _find_templates(type_name, is_leaf=False)
        if type_name in self._helper_calls and rng.random() < 0.4:
            templates = self._helper_calls[type_name]
        if depth <= 0 or not templates:
            return self._expand_template(rng.choice(_find_templates(type_name, is_leaf=True)), scope, depth=0)
        template = rng.choice(templates)
        is_alias = _PLACEHOLDER.fullmatch(template) is not None
        return f"({self._expand_template(template, scope, depth if is_alias else depth - rng.choice([1, 1, 2]))})"

    def _generate_statement(self, scope: _GenerationScope) -> str:
        rng = self._rng
        if scope.extra_statements and rng.random() < 0.2:
            templates = scope.extra_statements
        elif scope.block_depth < _MAX_BLOCK_DEPTH and rng.random() < 0.5 / (scope.block_depth + 1):
            templates = _COMPOUND_STATEMENTS
        else:
            templates = _SIMPLE_STATEMENTS
        return self._expand_template(rng.choice(templates), scope, depth=rng.choice([0, 1, 1, 2]))

    def _generate_body(self, scope: _GenerationScope) -> str:
        """Return the statements of the record function. The last ones write its variables, to expose their values."""
        lines = [self._prologue, *(self._generate_statement(scope) for _ in range(self._rng.randint(1, 4)))]
        for name, type_name in scope.variables.items():
            value = f"list({name})" if type_name.startswith("iter_") else name
            value = f"sorted(map(repr, {name}))" if type_name in ("set_float", "set_number") else value
            lines.append(scope.emit_template.replace("$key", "0").replace("$any", value))
        if len(scope.variables) < 2:
            lines.append(self._expand_template(scope.emit_template, scope, depth=2))
        return "\n".join(filter(None, lines))

    def _generate_block(self, kind: str, scope: _GenerationScope) -> str:
        scope = replace(scope, variables=dict(scope.variables), block_depth=scope.block_depth + 1)
        if kind == "loop":
            scope.extra_statements += tuple(statements.LOOP_STATEMENTS)
        elif kind == "nested":
            scope = _GenerationScope(scope.expressions, scope.variables, block_depth=scope.block_depth)
        lines = [self._generate_statement(scope) for _ in range(self._rng.choice([1, 1, 2]))]
        if self._rng.random() < 0.3:
            lines.append(self._expand_template(scope.emit_template, scope, depth=1))
        return "\n".join(lines)

    def _declare_variables(self, template: str, scope: _GenerationScope) -> tuple[dict[str, str], list[str]]:
        """Return the name of each variable of `template`, and the assignments that create the missing `@old` ones."""
        names = {}
        assignments = []
        for placeholder in dict.fromkeys(re.findall(r"@(\w+)", template)):
            role, _, type_name = placeholder.partition("_")
            candidates = scope.list_variables(type_name) if role == "old" else []
            name = self._rng.choice(candidates) if candidates else f"{role}{next(self._name_indices)}"
            names[placeholder] = name
            if role == "old" and not candidates:
                assignments.append(f"{name} = {self._generate_expression(type_name, scope, self._rng.choice([0, 1]))}")
                scope.variables[name] = type_name
        return names, assignments

    def _expand_template(self, template: str, scope: _GenerationScope, depth: int) -> str:
        """Replace the placeholders of `template`, and add the variables that it defines to `scope`."""
        if not _PLACEHOLDER.search(template):
            return template
        template = _substitute_types(template, self._choose_types())
        names, assignments = self._declare_variables(template, scope)
        types = {placeholder: placeholder.partition("_")[2] for placeholder in names}
        new_variables = {names[key]: types[key] for key in names if key.startswith("new_")}
        bound_variables = {names[key]: types[key] for key in names if names[key] not in new_variables}
        bound_variables = {name: type_name for name, type_name in bound_variables.items() if type_name != "none"}
        inner_scope = replace(scope, variables=scope.variables | bound_variables)

        def expand_placeholder(match: re.Match[str]) -> str:
            name = match["name"]
            if match["sigil"] == "@":
                text = names[name]
            elif name == "body":
                text = self._generate_body(inner_scope)
            elif name in ("block", "loop", "nested"):
                text = self._generate_block(name, inner_scope)
            elif name in ("emit", "exit"):
                statement = scope.emit_template if name == "emit" else scope.exit_template
                text = self._expand_template(statement, inner_scope, depth + 1)
            else:
                text = self._generate_expression(name, inner_scope if match["sigil"] == "$$" else scope, depth)
            return indent(text, match["indentation"] or "")

        source = _PLACEHOLDER.sub(expand_placeholder, template)
        scope.variables.update(new_variables)
        if template.startswith("for ") and self._rng.random() < 0.15:  # These are unbound after an empty loop.
            scope.variables.update(bound_variables)
        return "\n".join([*assignments, source])


def generate_program(seed: int, index: int) -> RandomProgram:
    """Return the program `index` of the sequence for `seed`."""
    rng = Random(f"{seed} {index}")
    layout = rng.choice(rng.choice([MAPPER_LAYOUTS, MAPPER_LAYOUTS, REDUCER_LAYOUTS]))
    batches = generate_batches(rng, layout)
    while True:
        source = _SourceGenerator(rng).generate_module(layout)
        program = RandomProgram(
            source, batches, layout.is_reducer, layout.has_object_batches, rng.choice([512, 1 << 16, 1 << 16])
        )
        if (measure_success_rate(program) or 0) >= _MIN_SUCCESS_RATE:
            return program
