"""What neither the compiler nor the linker reports."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

from conftest import ROOT

LINKED_TOGETHER = ["runtime", "converter", "trainer", "tests/support", "tools/python"]


def shared_types_of(source):
    """The full names of the types that it defines outside unnamed namespaces. It relies on clang-format's layout."""
    namespaces = []
    for line in re.sub(r'R"\(.*?\)"', "", source, flags=re.DOTALL).splitlines():
        if opened := re.match(r"(?:inline )?namespace ?([\w:]*) \{(?!.*\})", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif all(namespaces) and (defined := re.match(r"(?:class|struct|enum class) ([\w:]+)(?: final)? [:{]", line)):
            yield "::".join([*namespaces, defined[1]])


def test_no_two_types_share_a_name():
    """The linker would keep one copy of the members of std::vector<T>, and use it for both."""
    files = defaultdict(set)
    for folder in LINKED_TOGETHER:
        for path in [*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cpp")]:
            for name in shared_types_of(path.read_text()):
                files[name].add(path)
    assert "cntk::Tensor" in files
    assert not {name: paths for name, paths in files.items() if len(paths) > 1}


def test_the_python_modules_import_each_other_in_no_circle():
    """Names that are imported only for annotations aside."""
    package = ROOT / "tools/python"
    paths = {".".join(path.relative_to(package).with_suffix("").parts): path for path in package.glob("cntk/**/*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}

    def imported(node):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (name if (name := f"{node.module}.{each.name}") in paths else node.module for each in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from (name for child in ast.iter_child_nodes(node) for name in imported(child))

    imports = {name: set(imported(ast.parse(path.read_text()))) & set(paths) for name, path in paths.items()}
    assert "cntk.variables" in imports["cntk.ops.functions"]
    TopologicalSorter(imports).prepare()


def test_only_the_trainers_front_end_knows_networks():
    layers = ["autodiff", "step", "learners", "distributed", "checkpoint"]
    sources = [path for layer in layers for path in (ROOT / "trainer" / layer).glob("*.[ch]*")]
    assert sources
    assert not [path for path in sources if "formats/cntk" in path.read_text()]
