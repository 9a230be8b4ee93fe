"""Reduce a failing program, by greedy edits of its syntax tree and its input that preserve the failure."""

import ast
from collections.abc import Callable, Iterator
from itertools import islice

from random_program import RandomProgram, measure_success_rate


def minimize_program(program: RandomProgram, has_failure: Callable[[RandomProgram], bool]) -> RandomProgram:
    """Return a variant of `program` that satisfies `has_failure`, and to which no further edit applies."""
    previous_program = None
    while program is not previous_program:
        previous_program = program
        for iter_variants in _iter_statement_edits, _iter_expression_edits, _iter_input_edits:
            program = _apply_edits(program, iter_variants, has_failure)
    return program


def _apply_edits(
    program: RandomProgram,
    iter_variants: Callable[[RandomProgram], Iterator[RandomProgram]],
    has_failure: Callable[[RandomProgram], bool],
) -> RandomProgram:
    """Try the edits of `iter_variants` in order, and keep those that preserve the failure."""
    rejected_count = 0
    while True:
        for variant in islice(iter_variants(program), rejected_count, None):
            if measure_success_rate(variant) is not None and has_failure(variant):
                program = variant
                break
            rejected_count += 1
        else:
            return program


def _iter_statement_edits(program: RandomProgram) -> Iterator[RandomProgram]:
    """Yield `program` with one statement removed, or replaced by its body."""
    tree = ast.parse(program.source)
    for node in ast.walk(tree):
        for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody")):
            statements = list(block) if isinstance(block, list) else []
            for index, statement in reversed(list(enumerate(statements))):
                replacements = [[]]
                if isinstance(statement, ast.If | ast.For | ast.While | ast.Try):
                    replacements.append(statement.body)
                for replacement in replacements:
                    block[:] = [*statements[:index], *replacement, *statements[index + 1 :]]
                    yield program._replace(source=ast.unparse(tree))
                block[:] = statements


def _iter_expression_edits(program: RandomProgram) -> Iterator[RandomProgram]:
    """Yield `program` with one expression replaced by a constant or by one of its operands."""
    tree = ast.parse(program.source)
    for parent in ast.walk(tree):
        for name, content in ast.iter_fields(parent):
            children = content if isinstance(content, list) else [content]
            for index, child in enumerate(children):
                if not isinstance(child, ast.expr) or isinstance(child, ast.Name | ast.Constant) or name == "func":
                    continue
                operands = [operand for operand in ast.iter_child_nodes(child) if isinstance(operand, ast.expr)]
                for replacement in [ast.Constant(1), *operands[isinstance(child, ast.Call) :]]:
                    new_children = [*children[:index], replacement, *children[index + 1 :]]
                    setattr(parent, name, new_children if isinstance(content, list) else replacement)
                    try:
                        source = ast.unparse(tree)
                    except ValueError:  # An f-string has only certain kinds of parts.
                        continue
                    finally:
                        setattr(parent, name, content)
                    yield program._replace(source=source)


def _iter_input_edits(program: RandomProgram) -> Iterator[RandomProgram]:
    """Yield `program` without one batch, or without one record."""
    batches = program.batches
    for batch_index, batch in enumerate(batches):
        for smaller_batch in [[], *(batch[:index] + batch[index + 1 :] for index in range(len(batch)))]:
            new_batches = list(filter(None, [*batches[:batch_index], smaller_batch, *batches[batch_index + 1 :]]))
            if new_batches:
                yield program._replace(batches=new_batches)
