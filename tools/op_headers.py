"""Reads the descriptions of the ops from their headers, which clang-format has given a regular form."""

import re
from dataclasses import dataclass
from pathlib import Path

OPS = Path(__file__).resolve().parents[1] / "include/weft/ops"
COMMENT = r"((?:^ *///(?!<).*\n)*)"


@dataclass(frozen=True)
class Variable:
    """A parameter, a field or an enumerator."""

    name: str
    type: str = ""
    default: str | None = None
    doc: str = ""


@dataclass(frozen=True)
class Record:
    """A public struct or enum."""

    name: str
    members: list[Variable]
    doc: str


@dataclass(frozen=True)
class Method:
    name: str
    parameters: list[Variable]  # those before the options
    options: Record
    needs_options: bool  # Their first field must then be given.
    result: Record | None  # None for one tensor
    doc: str


@dataclass(frozen=True)
class Mode:
    """A row of `mode_table`."""

    name: str
    arity: int
    domain: str
    alpha: float | None
    doc: str


def _find(pattern: str, source: str) -> list[tuple[str, ...]]:
    return [match.groups("") for match in re.finditer(pattern, source, re.MULTILINE)]


def _prose(comment: str) -> str:
    return " ".join(re.sub(r"///<?", "", comment).split())


def _variable(declaration: str, doc: str = "") -> Variable:
    match = re.fullmatch(r"(?:const )?([\w:<>]+)&? (\w+)(?: = (.+))?", " ".join(declaration.split()))
    if match is None:
        raise ValueError(f"cannot read the declaration '{declaration.strip()}'")
    return Variable(match[2], match[1], match[3], _prose(doc))


def _structs(source: str) -> dict[str, Record]:
    structs = {}
    for doc, name, body in _find(COMMENT + r"^struct (\w+) \{\n([\s\S]*?)^\};", source):
        fields = _find(COMMENT + r"^  ([^/ ][^;]*);(.*)", body)
        structs[name] = Record(name, [_variable(field, above + after) for above, field, after in fields], _prose(doc))
    return structs | {alias: structs[name] for alias, name in _find(r"^using (\w+Options) = (\w+);", source)}


def _enums(source: str) -> dict[str, Record]:
    enums = {}
    for doc, name, body in _find(COMMENT + r"^enum class (\w+)[^{]*\{([\s\S]*?)\};", source):
        values = [Variable(value, doc=_prose(after)) for value, after in _find(r"(\w+),? *(///<.*)?", body)]
        enums[name] = Record(name, values, _prose(doc))
    return enums


def _methods(family: str, structs: dict[str, Record]) -> list[Method]:
    aliases = dict(re.findall(r"^  using (\w+) = (.+);", family, re.MULTILINE))
    public = family.partition(" public:\n")[2].partition("\n private:\n")[0]
    public = re.sub(r"(?<=[ (])\w+(?=&? \w+[ ,)])", lambda word: aliases.get(word[0], word[0]), public)
    methods = []
    for doc, result, name, listed in _find(COMMENT + r"^  (\w+) (\w+)\(([\s\S]*?)\)\s+\{", public):
        *parameters, options, where = map(_variable, listed.split(","))
        if options.type not in structs or where.type != "SourceLocation":
            raise ValueError(f"the last parameters of {name} must be its options and a SourceLocation")
        results = None if result == "Tensor" else structs[result]
        methods.append(Method(name, parameters, structs[options.type], options.default is None, results, _prose(doc)))
    return methods


def _modes(source: str, enum: Record) -> list[Mode]:
    rows = _find(r'^    \{"(\w+)", +(\d), Domain::(\w+), +(?:\{\}|([-\d.e]+)),', source)
    if [name for name, *_ in rows] != [value.name for value in enum.members]:
        raise ValueError("mode_table must have a row for each PointwiseMode, in the same order")
    return [
        Mode(name, int(arity), domain, float(alpha) if alpha else None, value.doc)
        for (name, arity, domain, alpha), value in zip(rows, enum.members, strict=True)
    ]


class Headers:
    """What the headers of the ops declare."""

    def __init__(self) -> None:
        everything = "".join(path.read_text() for path in sorted(OPS.glob("*.hpp")))
        public = "".join(it for (it,) in _find(r"^namespace weft \{\n([\s\S]*?)^(?:namespace|\}  //)", everything))
        self.structs = _structs(public)
        self.enums = _enums(public)
        self.modes = _modes(everything, self.enums["PointwiseMode"])

        families = _find(r"^template <class Graph>\nclass \w+Ops \{\n([\s\S]*?)^\};", everything)
        methods = [method for (family,) in families for method in _methods(family, self.structs)]

        # An overloaded method is bound by hand, and one that is named after a pointwise mode is bound as that mode.
        names = [each.name for each in methods] + [each.name for each in self.modes]
        self.methods = [each for each in methods if names.count(each.name) == 1]
