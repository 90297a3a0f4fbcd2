"""What neither the compiler nor the linker reports."""

import re
from collections import defaultdict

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
