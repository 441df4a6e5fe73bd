"""Pictures of graphs and plans, for notebooks."""

import shutil
import subprocess

from weft import _native
from weft._error import printable


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def graph_to_dot(graph: _native.Graph) -> str:
    """Ops are ovals, inputs and outputs are boxes, and each edge has its tensor's type and dims."""
    lines = ["graph [fontname=Helvetica]; node [fontname=Helvetica]; edge [fontname=Helvetica, fontsize=10]"]
    source = {tensor_id: f"v{tensor_id}" for tensor_id in graph.inputs()}

    def box(tensor_id: int) -> None:
        lines.append(f"v{tensor_id} [label={_quoted(graph.tensor(tensor_id).name)}, shape=box]")

    def edge(tensor_id: int, target: str) -> None:
        label = _quoted(f" {graph.tensor(tensor_id).type_and_dims}")
        lines.append(f"{source[tensor_id]} -> {target} [label={label}]")

    for tensor_id in source:
        box(tensor_id)
    for index, (kind, name, operands, results) in enumerate(graph.ops()):
        lines.append(f"n{index} [label={_quoted(kind, name)}]")
        for _, operand in operands:
            edge(operand, f"n{index}")
        for _, result in results:
            source[result] = f"n{index}"
            if graph.tensor(result).is_output or graph.tensor(result).storage != result:
                box(result)
                edge(result, f"v{result}")
    return "digraph weft {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def render_dot(dot: str) -> str | None:
    """The picture as SVG, or None if Graphviz is not installed."""
    program = shutil.which("dot")
    if program is None:
        return None
    done = subprocess.run([program, "-Tsvg"], input=dot, capture_output=True, encoding="utf-8", check=False)
    return done.stdout if done.returncode == 0 else None
