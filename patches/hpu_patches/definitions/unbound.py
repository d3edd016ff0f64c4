"""Find the global names that a module uses and never binds."""

import ast
import builtins
import dis

from hpu_patches.definitions.functions import compile_quietly, nested_code
from hpu_patches.definitions.lookup import FUNCTIONS, SourceFile, flattened, names_bound_by

# What Python itself puts in a module or a class.
_GIVEN = {*vars(builtins), "__file__", "__path__", "__annotations__", "__module__", "__qualname__"}


def unbound_names(file: SourceFile) -> list[tuple[str, int]]:
    """Each global name that the code loads and nothing binds, with its line.

    The bytecode knows each scope, and leaves out the annotations that are never evaluated.
    """
    bound = bound_names(file)
    if "*" in bound or "globals()" in file.text:
        return []
    try:
        module = compile_quietly(file.text, file.shown)
    except (SyntaxError, ValueError):
        return []
    found = []
    for code in (module, *nested_code(module)):
        instructions = list(dis.get_instructions(code))
        own = {i.argval for i in instructions if i.opname == "STORE_NAME" and code is not module}
        starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
        for instruction in instructions:
            line, name = starts.get(instruction.offset) or line, instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not (
                name in bound or name in own
            ):
                found.append((name, line))
    return list(dict.fromkeys(found))


def bound_names(file: SourceFile) -> set[str]:
    """The module's names at run time, so without those that are only for type checkers."""
    names = set(_GIVEN)
    for statement in flattened(file.tree.body):
        names.update(names_bound_by(statement))
        if not isinstance(statement, (*FUNCTIONS, ast.ClassDef, ast.If)):
            nodes = list(ast.walk(statement))
            variables = (node for node in nodes if isinstance(node, ast.Name))
            names.update(node.id for node in variables if isinstance(node.ctx, ast.Store))
            names.update(n.name for n in nodes if isinstance(n, ast.ExceptHandler) and n.name)
    declared = (n.names for n in ast.walk(file.tree) if isinstance(n, ast.Global))
    return names.union(*declared)
