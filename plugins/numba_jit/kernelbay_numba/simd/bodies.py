"""Finding, in an author's source, the Python that cannot mean in a `when` or a `loop` what it seems to.

Such a body runs once, while the routine compiles. A jump out of it, or a name that is to carry a value to
the next turn, leaves valid code behind that does something else. So only the source shows the mistake.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache

from kernelbay_numba.code.authors import Line, Mistake, current_line, is_checking

_OWN_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def refuse_jumps() -> None:
    """Raise if the author's `with` that is being entered has a `return`, `break` or `continue` out of it."""
    line = current_line() if is_checking.get() else None
    if line is None or not isinstance(statement := _statement_at(line), ast.With):
        return
    for jump in _jumps_out_of(statement, is_in_loop=False):
        raise Mistake(
            f"this `{type(jump).__name__.lower()}` runs while the routine compiles, whatever the condition: "
            "use `section` to skip code, and a `Variable` for a result",
            Line(line.file, jump.lineno),
        )


def refuse_carried_names() -> None:
    """Raise if the author's `for` that is starting reads a name, and then assigns it for the next turn."""
    line = current_line() if is_checking.get() else None
    if line is None or not isinstance(statement := _statement_at(line), ast.For):
        return
    first_uses: dict[str, ast.Name] = {}
    for part in (statement.target, *statement.body):
        for name in _names_in_running_order(part):
            first = first_uses.setdefault(name.id, name)
            if isinstance(name.ctx, ast.Store) and isinstance(first.ctx, ast.Load):
                raise Mistake(
                    f"the loop's next turn would not see this change to `{name.id}`: "
                    "keep it in a `Variable`, or give the new value a name of its own",
                    Line(line.file, name.lineno),
                )


def _statement_at(line: Line) -> ast.With | ast.For | None:
    return _statements_by_line("".join(linecache.getlines(line.file))).get(line.number)


@lru_cache(maxsize=8)
def _statements_by_line(source: str) -> dict[int, ast.With | ast.For]:
    """Each `with` and `for`, under the lines that come before its body."""
    return {
        number: node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.With | ast.For)
        for number in range(node.lineno, node.body[0].lineno)
    }


def _jumps_out_of(node: ast.AST, *, is_in_loop: bool) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) or (isinstance(child, ast.Break | ast.Continue) and not is_in_loop):
            yield child
        elif not isinstance(child, _OWN_SCOPES):
            yield from _jumps_out_of(child, is_in_loop=is_in_loop or isinstance(child, ast.For | ast.While))


def _names_in_running_order(node: ast.AST) -> Iterator[ast.Name]:
    if isinstance(node, ast.Name):
        yield node
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield ast.Name(node.target.id, ast.Load())
        yield from _names_in_running_order(node.value)
        yield node.target
    elif isinstance(node, ast.If | ast.IfExp):
        # What is read under a condition may have been assigned in an earlier turn of an unrolled loop.
        for child in ast.iter_child_nodes(node):
            yield from (name for name in _names_in_running_order(child) if isinstance(name.ctx, ast.Store))
    elif isinstance(node, _COMPREHENSIONS):
        own = {name.id for generator in node.generators for name in _names_in_running_order(generator.target)}
        for child in ast.iter_child_nodes(node):
            yield from (name for name in _names_in_running_order(child) if name.id not in own)
    elif not isinstance(node, _OWN_SCOPES):
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):  # The value comes before its target.
            children.sort(key=lambda child: child is not node.value)
        for child in children:
            yield from _names_in_running_order(child)
