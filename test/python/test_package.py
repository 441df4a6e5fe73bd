"""The package as a whole: its types, its imports and its samples."""

import ast
import re
import runpy
from pathlib import Path

import weft
from weft import _native
from weft._build import CUDA_MAJOR

ROOT = Path(__file__).parents[2]
PACKAGE = Path(weft.__file__).parent


def arity(function):
    return len(function.args.posonlyargs) + len(function.args.args)


def declared(body, prefix=""):
    """The names in a stub, each with its count of parameters, or None if it is not a function."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from declared(node.body, f"{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, arity(node)
        elif isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            yield prefix + node.target.id, None


def defined(scope, prefix=""):
    """The same for the module itself."""
    for name, member in vars(scope).items():
        signatures = getattr(getattr(scope, name, None), "__nb_signature__", None)
        if isinstance(member, type):
            yield from defined(member, f"{name}.")
        elif signatures:
            yield prefix + name, len(re.findall(r"\b(?:self|arg\d*)\b", signatures[0][0]))
        elif not name.startswith("_"):
            yield prefix + name, None


def test_the_stub_matches_the_extension_module():
    stub = (PACKAGE / "_native.pyi").read_text()
    if not CUDA_MAJOR:
        stub = stub.partition("# The rest is there only with CUDA.")[0]
    assert dict(declared(ast.parse(stub).body)) == dict(defined(_native))
    assert (PACKAGE / "py.typed").exists()


def test_the_public_names():
    public = {name for name in vars(weft) if not name.startswith("_")} - {"cudnn", "onnx", "torch"}
    assert public == set(weft.__all__)
    assert all(getattr(weft, name).__doc__ for name in public)


def test_the_version_is_the_librarys():
    numbers = re.findall(r"#define WEFT_VERSION_[A-Z]+ (\d+)", (ROOT / "include/weft/version.hpp").read_text())
    assert weft.__version__ == ".".join(numbers)


def test_it_imports_no_framework(run_python):
    program = "import sys, weft; print(*{'torch', 'cupy', 'jax', 'onnx'} & sys.modules.keys())"
    assert run_python(program).strip() == ""


def test_the_quick_start(capsys):
    runpy.run_path(str(ROOT / "samples/quick_start.py"), run_name="__main__")
    assert "conv_fprop" in capsys.readouterr().out


def test_the_sample_of_gradients(capsys):
    runpy.run_path(str(ROOT / "samples/gradients.py"), run_name="__main__")
    assert "native_sparse_attention" in capsys.readouterr().out
