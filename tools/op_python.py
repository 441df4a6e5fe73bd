"""Python's methods and enums for the ops of the headers.

A method takes the C++ parameters by position, and the options by keyword. Its docstring is made of the C++ comments.
Where the signature differs, the C++ comment ends in a line that lists the parameters which go by position:

    Python: (..., padding, stride)       the C++ parameters, and then these options
    Python: (input, scale=None)          it may be left out
    Python: (dy, scale | None, mean)     it may be None
    Python: (A, B)                       the same parameters in capitals
    Python: (input, sizes: Ints)         another annotation
    Python: (...) without alpha, axis    options that this op has no use for
    Python: (x, extra: int) -> T. Text.  it calls `_name` in weft/_irregular_ops.py, and its docstring has more

A result may be None if its comment starts with "Empty".
"""

import re
import textwrap
from dataclasses import dataclass, replace

from op_headers import Headers, Method, Mode, Record, Variable

# Python's names, of which the first two are cuDNN's.
RENAMED = {"causal": "use_causal_mask", "d_o": "dO", "type": "data_type"}

# The other enums are plain strings.
ENUM_CLASSES = {
    "DiagonalAlignment": "diagonal_alignment",
    "PointwiseMode": "pointwise_mode",
    "ReductionMode": "reduction_mode",
}

ANNOTATIONS = {
    "Axes": "Ints",
    "DataType": "DataType",
    "Dim": "Size",
    "Dims": "Ints",
    "Operand": "Operand",
    "RecurrentWeights": "RecurrentWeights",
    "ScoreMod": "ScoreMod",
    "Shape": "Shape",
    "Tensor": "TensorLike",
    "bool": "bool",
    "double": "float",
    "int": "int",
    "std::int64_t": "int",
    "std::string": "str",
}

IMPORTS = """
from collections.abc import Sequence
from typing import Literal

from weft._generated.enums import diagonal_alignment, pointwise_mode, reduction_mode
from weft._irregular_ops import IrregularOps, RecurrentWeights
from weft._scores import MaskMod, ScoreMod, trace
from weft._tensor import DataType, Ints, Operand, Shape, Size, Tensor, TensorLike
"""


def keyword(name: str) -> str:
    return RENAMED.get(name, name)


@dataclass(frozen=True)
class Function:
    """A method of Python's `Graph`. Its variables have Python's names, annotations and defaults."""

    name: str
    positional: list[Variable]
    keywords: list[Variable]
    returns: str
    doc: list[str]  # its paragraphs
    call: str


def _annotation(cpp: str, enums: dict[str, Record]) -> str:
    if match := re.fullmatch(r"std::(optional|vector)<(.+)>", cpp):
        inner = _annotation(match[2], enums)
        return inner if match[1] == "optional" else f"Sequence[{inner}]"
    if cpp in ENUM_CLASSES:
        return f"{ENUM_CLASSES[cpp]} | str"
    if cpp in enums:
        return "Literal[" + ", ".join(f'"{value.name}"' for value in enums[cpp].members) + "]"
    if cpp not in ANNOTATIONS:
        raise ValueError(f"Python has no annotation for {cpp}")
    return ANNOTATIONS[cpp]


def _translated(cpp: Variable, enums: dict[str, Record]) -> Variable:
    annotation, default = "MaskMod" if cpp.name == "mask_mod" else _annotation(cpp.type, enums), cpp.default
    if default == "{}":
        annotation, default = f"{annotation} | None", "None"
    elif default is not None and cpp.type in enums:
        value = default.rpartition("::")[2]
        default = f"{ENUM_CLASSES[cpp.type]}.{value.upper()}" if cpp.type in ENUM_CLASSES else f'"{value}"'
    elif default is not None:
        default = repr(float(default)) if cpp.type == "double" else default.capitalize()
    return Variable(keyword(cpp.name), annotation, default, cpp.doc)


def _take(item: str, unused: dict[str, Variable]) -> Variable:
    """The parameter that an item of a "Python:" line stands for."""
    name, rest = re.findall(r"(\w+)(.*)", item)[0]
    known = unused.pop(name if name in unused else name.lower(), None)
    if rest.startswith(": "):
        annotation, _, default = rest[2:].partition(" = ")
        return Variable(name, annotation, default or None, known.doc if known else "")
    if known is None or rest not in ("", " | None", "=None"):
        raise ValueError(f"cannot read the parameter '{item}'")
    default = "None" if rest == "=None" else known.default
    return Variable(name, f"{known.type} | None" if rest else known.type, default, known.doc)


def _section(title: str, variables: list[Variable]) -> list[str]:
    entries = [textwrap.fill(f"{it.name}: {it.doc}", 108, subsequent_indent="    ") for it in variables if it.doc]
    return [f"{title}:\n" + textwrap.indent("\n".join(entries), "    ")] if entries else []


def _paragraphs(*texts: str) -> list[str]:
    return [textwrap.fill(re.sub(r"(?<=`)\w+(?=`)", lambda name: keyword(name[0]), it), 106) for it in texts if it]


def of_method(method: Method, enums: dict[str, Record]) -> Function:
    doc, _, line = (part.strip() for part in method.doc.partition("Python:"))
    match = re.fullmatch(r"\((.*?)\)(?: without ([\w, ]+))?(?: -> (.+?)\. (.+))?", line or "(...)")
    if not doc or match is None:
        raise ValueError(f"the comment of {method.name} must say what it does, and can end in a line for Python")
    items, omitted, handwritten_returns, more = match.groups("")

    first, *others = method.options.members
    options = [replace(first, default=None) if method.needs_options else first, *others]
    options = [each for each in options if each.name not in omitted.split(", ")]
    unused = {keyword(each.name): _translated(each, enums) for each in method.parameters + options}
    items = items.replace("...", ", ".join(keyword(each.name) for each in method.parameters))
    positional = [_take(item, unused) for item in items.split(", ")]
    keywords = list(unused.values())

    paragraphs = _paragraphs(doc, method.options.doc) + _section("Args", positional + keywords)
    returns = "Tensor"
    if result := method.result:
        names = ", ".join(each.name for each in result.members)
        types = ["Tensor | None" if each.doc.startswith("Empty") else "Tensor" for each in result.members]
        returns = f"tuple[{', '.join(types)}]"
        paragraphs += _paragraphs(f"Returns ({names}). {result.doc}", more)
        paragraphs += _section("Results", [replace(it, doc=it.doc.replace("Empty", "None")) for it in result.members])

    traced = [f'"{it.name}": trace({it.name}, "{it.name}")' for it in options if it.type == "ScoreMod"]
    arguments = "{" + ", ".join(["**locals()", *traced]) + "}" if traced else "locals()"
    call = f'self.{"_add" if result else "_one"}("{method.name}", arguments)'
    call = f"self._{method.name}(arguments)" if handwritten_returns else call
    body = f"arguments = {arguments}\nreturn {call}" if traced else f"return {call.replace('arguments', arguments)}"
    return Function(method.name, positional, keywords, handwritten_returns or returns, paragraphs, body)


def step_keys(method: Method, enums: dict[str, Record]) -> list[str]:
    """The names under which Python passes the C++ parameters."""
    names = {each.name.lower(): each.name for each in of_method(method, enums).positional}
    return [names.get(keyword(each.name).lower(), each.name) for each in method.parameters]


def _of_mode(mode: Mode, headers: Headers) -> Function:
    if not mode.doc:
        raise ValueError(f"the mode {mode.name} needs a comment")
    binary = [Variable("a", "Operand"), Variable("b", "Operand"), Variable("mask", "TensorLike")]
    operands = [Variable("input", "TensorLike")] if mode.arity == 1 else binary[: mode.arity]
    has = {"alpha": mode.alpha is not None, "axis": mode.domain == "index"}
    options = [it for it in headers.structs["PointwiseOptions"].members if has.get(it.name, True)]
    doc = mode.doc if mode.alpha is None else f"{mode.doc.rstrip('.')}. alpha is {mode.alpha:g} unless given."
    call = f'return self._apply("{mode.name}", locals())'
    keywords = [_translated(each, headers.enums) for each in options]
    return Function(mode.name, operands, keywords, "Tensor", _paragraphs(doc), call)


def _docstring(paragraphs: list[str]) -> str:
    text = "\n\n".join(paragraphs).replace("\\", "\\\\")
    return f'"""{text}\n"""' if "\n" in text or text.endswith('"') else f'"""{text}"""'


def _definition(function: Function) -> str:
    def declared(variables: list[Variable]) -> list[str]:
        return [f"{it.name}: {it.type}" + (f" = {it.default}" if it.default else "") for it in variables]

    parameters = ["self", *declared(function.positional), "*", *declared(function.keywords)]
    head = f"def {function.name}(\n" + "".join(f"    {each},\n" for each in parameters) + f") -> {function.returns}:\n"
    return textwrap.indent(head + textwrap.indent(f"{_docstring(function.doc)}\n{function.call}\n", "    "), "    ")


def ops_module(headers: Headers) -> str:
    functions = [_of_mode(each, headers) for each in headers.modes]
    functions += [of_method(each, headers.enums) for each in headers.methods]
    functions.sort(key=lambda each: each.name)
    return f"{IMPORTS}\n\nclass Ops(IrregularOps):\n" + "\n".join(map(_definition, functions))


def enums_module(headers: Headers) -> str:
    module = "\nimport enum\n"
    for cpp, name in ENUM_CLASSES.items():
        record = headers.enums[cpp]
        module += f"\n\nclass {name}(enum.StrEnum):\n{textwrap.indent(_docstring(_paragraphs(record.doc)), '    ')}\n\n"
        module += "".join(f'    {each.name.upper()} = "{each.name}"\n' for each in record.members)
    return module
