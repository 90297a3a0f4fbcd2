"""generate.py cpp|csharp prints the functions of schema/library.idl in that language."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

IDL = Path(__file__).resolve().parents[2] / "schema/library.idl"
NOTICE = "// Generated from schema/library.idl by tools/bindings/generate.py."

#: In C++ and in C#. Any other type has one name in all three.
TYPES = {
    "size": ("size_t", "uint"),
    "Count": ("size_t", "ulong"),
    "Seed": ("unsigned long", "uint"),
    "string": ("std::wstring", "string"),
    "cstring": ("const wchar_t*", "string"),
    "Function": ("FunctionPtr", "Function"),
    "Learner": ("LearnerPtr", "Learner"),
    "MinibatchSource": ("MinibatchSourcePtr", "MinibatchSource"),
    "Dictionary": ("Dictionary", "CNTKDictionary"),
    "Schedule": ("TrainingParameterSchedule<double>", "TrainingParameterScheduleDouble"),
    "LearningOptions": ("AdditionalLearningOptions", "AdditionalLearningOptions"),
    "IntPair": ("std::pair<int, int>", "Tuple<int, int>"),
    "FloatPair": ("std::pair<float, float>", "Tuple<float, float>"),
    "VariablePair": ("std::pair<Variable, Variable>", ""),
}
BY_VALUE = {"bool", "int", "float", "double", "size", "Count", "Seed", "cstring"}
BY_VALUE |= {"DataType", "PaddingMode", "PoolingType", "TraceLevel"}


@dataclass
class Argument:
    type: str
    name: str
    key: str
    default: str | None


@dataclass
class Signature:
    result: str
    name: str
    arguments: list[Argument]

    def shortenings(self, only_open: bool) -> list[int]:
        """How many arguments a call may have. A default that the library chooses can't be spelled in C++."""
        ends = [i for i, each in enumerate(self.arguments) if each.default is not None]
        if only_open:
            ends = [i for i in ends if any(each.default == "?" for each in self.arguments[i:])]
        return [*ends, len(self.arguments)]


def signatures(language: str) -> Iterator[Signature]:
    for line in IDL.read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        found = re.fullmatch(r"(?:(\w+) )?([\w:|]+)\((.*)\)(?: \[(\w+)\])?", line)
        if found is None:
            raise ValueError(f"{IDL}: this is not a signature: {line}")
        result, names, listed, only = found.groups()
        pattern = r"([\w\[\]]+) (\w+)(?::(\w+))?(?: = (\{.*?\}|[^,]+))?"
        arguments = [
            Argument(kind, name, key or name, value or None) for kind, name, key, value in re.findall(pattern, listed)
        ]
        if result is None:
            arguments.append(Argument("string", "name", "name", '""'))
        if only in (None, language):
            yield from (Signature(result or "Function", name, arguments) for name in names.split("|"))


def cpp_type(kind: str) -> str:
    return f"std::vector<{cpp_type(kind[:-2])}>" if kind.endswith("[]") else TYPES.get(kind, (kind,))[0]


def cpp_default(argument: Argument) -> str:
    value = argument.default or ""
    if argument.type == "Seed":
        return "SentinelValueForAutoSelectRandomSeed"
    if argument.type == "Count" and value == "-1":
        return "MinibatchSource::InfinitelyRepeat"
    return "L" + value if argument.type == "string" else value


def cpp(signature: Signature) -> Iterator[str]:
    *scope, name = signature.name.split("::")
    for count in signature.shortenings(only_open=True):
        declared = []
        for i, each in enumerate(signature.arguments[:count]):
            kind = cpp_type(each.type) if each.type in BY_VALUE else f"const {cpp_type(each.type)}&"
            has_default = each.default is not None and all(x.default != "?" for x in signature.arguments[i:])
            declared.append(f"{kind} {each.name}" + (f" = {cpp_default(each)}" if has_default else ""))
        given = [f'{{"{each.key}", {each.name}}}' for each in signature.arguments[:count]]
        given += [
            f'{{"{each.key}", {cpp_type(each.type)}({cpp_default(each)})}}'
            for each in signature.arguments[count:]
            if each.default != "?"
        ]
        result = cpp_type(signature.result)
        body = f'return detail::call<{result}>("{signature.name}", {{{", ".join(given)}}});'
        text = f"inline {result} {name}({', '.join(declared)}) {{ {body} }}"
        yield f"namespace {scope[0]} {{ {text} }}" if scope else text


def csharp_type(kind: str) -> str:
    return f"IEnumerable<{csharp_type(kind[:-2])}>" if kind.endswith("[]") else TYPES.get(kind, (kind, kind))[1]


def csharp_value(argument: Argument, value: str) -> str:
    if argument.type == "Seed":
        return f"Native.Seed({value})"
    return value


def csharp_default(argument: Argument) -> str:
    value = argument.default or ""
    if value.startswith("{"):
        return f"new[] {value}"
    return f"({argument.type}){value}" if argument.type in ("double", "float") else value


def csharp(signature: Signature) -> Iterator[str]:
    """As in CNTK's package, each default is an overload, so that any of them can be a delegate."""
    name = signature.name.removeprefix("Internal::").replace("::", "")
    for count in signature.shortenings(only_open=False):
        declared = [f"{csharp_type(each.type)} {each.name}" for each in signature.arguments[:count]]
        given = [f'("{each.key}", {csharp_value(each, each.name)})' for each in signature.arguments[:count]]
        given += [f'("{x.key}", {csharp_default(x)})' for x in signature.arguments[count:] if x.default != "?"]
        result = csharp_type(signature.result)
        call = "Native.Do" if result == "void" else f"Native.Call<{result}>"
        listed = ", ".join([f'"{signature.name}"', *given])
        yield f"    public static {result} {name}({', '.join(declared)}) => {call}({listed});"


def source(language: str) -> str:
    if language == "cpp":
        head = [NOTICE, "#pragma once", "", '#include "readers.h"', '#include "training.h"', ""]
        head += ["// NOLINTBEGIN", "// clang-format off", "namespace CNTK {"]
        tail = ["}  // namespace CNTK", "// clang-format on", "// NOLINTEND"]
    else:
        head = [NOTICE, "using CNTK.Interop;", "", "namespace CNTK;", "", "public partial class CNTKLib", "{"]
        tail = ["}"]
    spell = cpp if language == "cpp" else csharp
    return "\n".join([*head, *(line for each in signatures(language) for line in spell(each)), *tail, ""])


if __name__ == "__main__":
    print(source(sys.argv[1]), end="")
