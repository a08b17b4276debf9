"""Parses one kernel's PTX."""

import re
from dataclasses import dataclass

_STATEMENT = re.compile(r"(?:@(!?%\w+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*}|[^,\s][^,]*")


@dataclass(frozen=True)
class Instruction:
    text: str
    guard: str | None
    name: str
    suffixes: list[str]
    operands: list
    """Each is a word, or a list of words for `{a, b}` and `p|q`."""


def parse(ptx):
    """The names of the parameters, the instructions, and the instruction that each label is at."""
    head, body = ptx.split("{", 1)
    body = re.sub(r"(?m)//.*|^\s*\.(loc|file)\b.*", "", body.split("\n}")[0])
    instructions, labels = [], {}
    for statement in re.sub(r"(?m)^(\$\w+:)", r"\1;", body).split(";"):
        # Braces that open a statement are those of a scope, whose names need no hiding.
        statement = statement.lstrip("{} \t\n").rstrip()
        if statement.endswith(":"):
            labels[statement[:-1]] = len(instructions)
        elif statement and not statement.startswith("."):
            guard, opcode, operands = _STATEMENT.fullmatch(statement).groups()
            name, *suffixes = opcode.split(".")
            operands = [*map(_operand, _OPERAND.findall(operands))]
            instructions.append(Instruction(statement, guard, name, suffixes, operands))
    return re.findall(r"\.param .*?(\w+),?\n", head), instructions, labels


def immediate(word):
    """Its bits, or None if the word is a name."""
    if re.fullmatch(r"0[fd][0-9A-F]+", word):
        return int(word[2:], 16)
    return int(word.rstrip("U"), 0) % 2**64 if re.match(r"-?\d", word) else None


def _operand(text):
    words = re.split(r"\s*[,|]\s*", text.strip("{} \t\n"))
    return words if text.startswith("{") or len(words) > 1 else words[0]
