"""What a function's instructions may do, found before it runs. Any doubt counts as an effect."""

import dis
from functools import lru_cache
from types import CodeType

_EFFECTS = {
    "STORE_ATTR": "sets an attribute",
    "DELETE_ATTR": "deletes an attribute",
    "STORE_GLOBAL": "sets a global variable",
    "DELETE_GLOBAL": "deletes a global variable",
    "STORE_SUBSCR": "assigns to an item",
    "STORE_SLICE": "assigns to an item",
    "DELETE_SUBSCR": "deletes an item",
    "PUSH_EXC_INFO": "has a `with` or `try` statement",
    "MATCH_CLASS": "has a `match` statement",
    "MATCH_MAPPING": "has a `match` statement",
    "MATCH_SEQUENCE": "has a `match` statement",
}
_CONTAINER_TYPES = ("dict", "list", "OrderedDict")


@lru_cache(maxsize=1024)
def global_names_of(code: CodeType) -> frozenset[str]:
    """The global variables that a function reads."""
    return frozenset(
        one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"
    )


@lru_cache(maxsize=1024)
def effect_of(code: CodeType) -> str | None:
    """The first thing that a function may do and a graph cannot, if any."""
    instructions = [one for one in dis.get_instructions(code) if one.opname != "PUSH_NULL"]
    new_containers = _new_containers(code, instructions)
    for nth, instruction in enumerate(instructions):
        if instruction.opname == "STORE_SUBSCR":
            if _assigned_container(instructions[: nth + 1]) in new_containers:
                continue
        elif instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            return "sets a nonlocal variable"
        if instruction.opname in _EFFECTS:
            return _EFFECTS[instruction.opname]
    # A profile function is not told of these calls.
    if "type" in global_names_of(code) or "__class__" in code.co_names:
        return "asks for a type"
    if any("random" in name or "rng" in name.split("_") for name in code.co_names):
        return "may draw random numbers"
    return None


def passing_condition(code: CodeType, offset: int) -> bool | None:
    """If the branch at `offset` is an `assert` or `if ...: raise`, the value that passes it."""
    branch, *following = (one for one in dis.get_instructions(code) if one.offset >= offset)
    if branch.opname in ("TO_BOOL", "COMPARE_OP"):  # these ask for the truth that it takes
        branch, *following = following
    if not branch.opname.startswith("POP_JUMP"):
        return None
    for instruction in following:
        if instruction.opname == "RAISE_VARARGS":
            return branch.opname.endswith("IF_TRUE")
        if instruction.is_jump_target or "JUMP" in instruction.opname:
            break
    return None


def _assigned_container(instructions: list[dis.Instruction]) -> str | None:
    """The variable in the last instruction's `variable[key] = value`, if the key is simple."""
    container, key, store = instructions[-3:]
    if key.is_jump_target or store.is_jump_target:
        return None
    if key.opname.startswith("LOAD_FAST") and isinstance(key.argval, tuple):  # loads both
        return key.argval[0]
    is_simple = key.opname.startswith(("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT"))
    return container.argval if is_simple and container.opname.startswith("LOAD_FAST") else None


def _new_containers(code: CodeType, instructions: list[dis.Instruction]) -> set[str]:
    """The local variables that are only ever set to a new list or dict."""
    new, others = set(), set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for nth, store in enumerate(instructions):
        if not store.opname.startswith("STORE_FAST"):
            continue
        callee, value = instructions[max(nth - 2, 0)], instructions[nth - 1]
        is_display = value.opname in ("BUILD_MAP", "BUILD_LIST")
        is_call = (value.opname, value.arg) == ("CALL", 0) and callee.opname == "LOAD_GLOBAL"
        is_new = is_display or (is_call and callee.argval in _CONTAINER_TYPES)
        if is_new and store.opname == "STORE_FAST" and not store.is_jump_target:
            new.add(store.argval)
        else:
            others.update(store.argval if isinstance(store.argval, tuple) else [store.argval])
    return new - others
