"""A first look at a candidate, without torch and without running it. It refuses only what is certain."""

import ast
import warnings
from collections.abc import Iterable, Iterator

from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, Verdict
from kernel_env.verdicts import MAX_CODE_BYTES, make_verdict

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_KERNEL_MAKERS = frozenset({"jit", "JITFunction"})
# With one of these, reading the code does not tell which names it binds or uses.
_DYNAMIC = frozenset(
    {"exec", "eval", "globals", "locals", "vars", "getattr", "setattr", "__import__", "__getattr__"}
)
# Any other module might bring kernels of its own, or load code.
_PLAIN_MODULES = frozenset(
    {"torch", "triton", "numpy", "einops", "math", "typing", "functools", "itertools", "collections"}
    | {"dataclasses", "os", "time", "random", "warnings", "__future__"}
)
# Levels of the syntax tree. Python's own limit is higher, but changes with its version and the stack's size,
# and a verdict must not.
MAX_DEPTH = 1000
TOO_DEEP = f"The code is nested too deeply: the limit is about {MAX_DEPTH:,} levels."
_SHORT_COLUMNS = 120
_NEEDS_KERNEL = "Write the computation as a @triton.jit kernel, and launch it from ModelNew.forward."


def precheck(code: str) -> Verdict | None:
    """A `format` verdict, or None if only running the code can tell.

    Parsing holds the GIL, for seconds on the worst code, so services run this through `SharedPrecheck`.
    """
    if refusal := check_size(code):
        return refusal
    fault = _fault(code.removeprefix("\ufeff"))
    return make_verdict(STAGE_FORMAT, fault) if fault else None


def check_size(code: str) -> Verdict | None:
    """The part of the precheck that needs no parsing: a `format` verdict for empty or oversized code."""
    code = code.removeprefix("\ufeff")
    if len(code.encode(errors="replace")) > MAX_CODE_BYTES:
        return make_verdict(STAGE_FORMAT, f"The code is too long: the limit is {MAX_CODE_BYTES:,} bytes.")
    if not code.strip():
        advice = "Answer with a Python module that defines ModelNew, in a ```python block."
        return make_verdict(STAGE_FORMAT, f"There is no code. {advice}")
    return None


def _fault(code: str) -> str | None:
    try:
        # A SyntaxWarning would print the model's text to stderr, or under -W error refuse valid code.
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(code)
    except SyntaxError as error:
        place = f" at line {error.lineno}" if error.lineno else ""
        return f"{type(error).__name__}{place}: {error.msg}\n    {(error.text or '').strip()[:200]}".rstrip()
    except ValueError as error:
        return f"The code is not valid Python: {error}"
    except (RecursionError, MemoryError):  # The parser raises MemoryError when its own stack is full.
        return TOO_DEEP
    if _is_too_deep(module):
        return TOO_DEEP
    fault = _likely_fault(module)
    return fault if fault and _is_plain(module) else None


def _is_too_deep(module: ast.Module) -> bool:
    level: list[ast.AST] = [module]
    for _ in range(MAX_DEPTH):
        level = [child for node in level if not _is_short(node) for child in ast.iter_child_nodes(node)]
        if not level:
            return False
    return True


def _is_short(node: ast.AST) -> bool:
    """Whether it is too short to add much depth. Most nodes are, and skipping them keeps the walk cheap."""
    return (
        isinstance(node, ast.stmt | ast.expr)
        and node.lineno == node.end_lineno
        and (node.end_col_offset or 0) - node.col_offset <= _SHORT_COLUMNS
    )


def _likely_fault(module: ast.Module) -> str | None:
    """What seems wrong with the module. It is certain only if the module `_is_plain`."""
    models = [node for node in module.body if isinstance(node, ast.ClassDef) and node.name == "ModelNew"]
    if not models and not any(_binds(node, "ModelNew") for node in ast.walk(module)):
        return "The code does not define ModelNew. Name your nn.Module class ModelNew."
    methods = [node for node in models[-1].body if isinstance(node, ast.FunctionDef)] if models else []
    forward = next((method for method in reversed(methods) if method.name == "forward"), None)
    imports = _imports(module)
    if _may_reach_kernel(module) and not (forward and _only_calls_torch(module, forward, imports)):
        return None
    has_kernel = any(map(_makes_kernel, ast.walk(module)))
    fault = "ModelNew.forward never launches a kernel." if has_kernel else "The code has no Triton kernel."
    if calls := _torch_calls(forward, imports) if forward else "":
        fault += f" It leaves the work to {calls}."
    return f"{fault} {_NEEDS_KERNEL}"


def _is_plain(module: ast.Module) -> bool:
    """Whether the module's text shows every name that it binds and every kernel that it has."""
    for node in ast.walk(module):
        match node:
            case ast.Name(id=name) | ast.FunctionDef(name=name) if name in _DYNAMIC:
                return False
            case ast.Attribute(attr="__dict__" | "__globals__" | "__subclasses__"):
                return False
            case ast.Import(names=aliases) if not all(_is_plain_module(alias.name) for alias in aliases):
                return False
            case ast.ImportFrom(module=source) if not _is_plain_module(source or ""):
                return False
    return True


def _is_plain_module(name: str) -> bool:
    return name.partition(".")[0] in _PLAIN_MODULES


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.ClassDef(name=bound) | ast.FunctionDef(name=bound) | ast.alias(asname=bound):
            return bound == name
        case ast.Name(id=bound, ctx=ast.Store()) | ast.Attribute(attr=bound, ctx=ast.Store()):
            return bound == name
    return False


def _makes_kernel(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(value=ast.Name(id="torch")):
            return False
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.alias(name=name, asname=str()):
            return name in _KERNEL_MAKERS
    return False


def _may_reach_kernel(module: ast.Module) -> bool:
    """Follows names from ModelNew, and from what runs on import, until it meets a kernel."""
    unreached: dict[str, list[ast.AST]] = {}
    pending: list[ast.AST] = []
    for statement in module.body:
        if isinstance(statement, _Definition) and statement.name != "ModelNew" and _is_inert(statement):
            unreached.setdefault(statement.name, []).append(statement)
        else:
            pending.append(statement)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            pending += unreached.pop(node.id, ())
        else:
            pending += ast.iter_child_nodes(node)
        if _makes_kernel(node):
            return True
    return False


def _is_inert(definition: _Definition) -> bool:
    """False if a decorator, such as `torch.library.custom_op`, may make it run without being named."""
    decorators = (each.func if isinstance(each, ast.Call) else each for each in definition.decorator_list)
    return all(_dotted(each, {}).partition(".")[0] in ("triton", "jit") for each in decorators)


def _only_calls_torch(module: ast.Module, forward: ast.FunctionDef, imports: dict[str, str]) -> bool:
    """Whether `forward` is nothing but torch calls on its arguments, and nothing takes its place."""
    tensors = {argument.arg for argument in forward.args.args[1:]}
    for node in _walk_all([*forward.args.defaults, *forward.body]):
        match node:
            case ast.Call(func=called) if not _dotted(called, imports).startswith("torch."):
                return False
            case ast.Name(id=name, ctx=ast.Store()):
                tensors.add(name)
            case ast.Name(id=name) if name not in tensors and name not in imports:
                return False
    others = (node for node in ast.walk(module) if node is not forward)
    return not forward.decorator_list and not any(_may_redirect(node, imports) for node in others)


def _may_redirect(node: ast.AST, imports: dict[str, str]) -> bool:
    """Whether this could make a call of the model, or of torch, run other code."""
    match node:
        case ast.Attribute(attr=name, value=ast.Name(id="self"), ctx=ast.Store()):
            return name == "forward" or name.startswith("_")
        case ast.Attribute(attr=name, ctx=context):
            return isinstance(context, ast.Store) or "hook" in name or name in ("ops", "library")
        case ast.ClassDef(name=name):
            return name != "ModelNew" or bool(node.decorator_list)
        case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name in imports or name in ("ModelNew", "forward", "__call__", "__new__", "_call_impl")
    return False


def _torch_calls(forward: ast.FunctionDef, imports: dict[str, str]) -> str:
    """Such as "torch.relu (line 9)"."""
    lines: dict[str, int] = {}
    for node in _walk_all(forward.body):
        if isinstance(node, ast.Call) and (name := _dotted(node.func, imports)).startswith("torch."):
            lines.setdefault(name, node.lineno)
    return ", ".join(f"{name} (line {line})" for name, line in list(lines.items())[:8])


def _walk_all(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in roots for node in ast.walk(root))


def _imports(module: ast.Module) -> dict[str, str]:
    """What each imported name stands for."""
    names = {"torch": "torch"}
    for node in module.body:
        if isinstance(node, ast.Import):
            names |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return names


def _dotted(node: ast.expr, imports: dict[str, str]) -> str:
    """`F.relu` as "torch.nn.functional.relu"; empty for what is not a chain of names."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([imports.get(node.id, node.id), *reversed(parts)]) if isinstance(node, ast.Name) else ""
