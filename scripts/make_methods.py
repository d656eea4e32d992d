#!/usr/bin/env python3
"""Writes the methods of Tensor, and the ops' other spellings, from the declarations in include/tenon/ops.

Run it after changing one of those. With --check it only fails if a written file is out of date.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "Written by scripts/make_methods.py; change the op's declaration, not this file."
SELF = "tensor_of(*this)"

# Tensor has these itself, since they differ from the free function; or nobody calls them as methods.
NOT_METHODS = re.compile(r"complex|diagonal|narrow|polar|select|slice|where|\w+_(backward|forward|like|out)")
# Their in-place forms copy the result back. Those in ops/in_place.hpp write directly.
IN_PLACE = re.compile(
    r"abs|a?(cos|sin|tan)h?|addcdiv|addcmul|addmm|bitwise_\w+|ceil|clamp_m(in|ax)|cumprod|cumsum|erf\w*|exp(2|m1)?"
    r"|clip|floor|fmod|frac|index_fill|lerp|log(2|10|1p)?|logical_\w+|masked_scatter|nan_to_num|reciprocal|round|r?sqrt"
    r"|scatter_reduce|sigmoid|sign|silu|square|tri[lu]|trunc"
)
# Their sizes or axes may also come one by one.
VARIADIC = {"empty", "expand", "flip", "ones", "permute", "rand", "randn", "repeat", "reshape", "tile", "view", "zeros"}
# They also take the dtype to reduce in last, without braces.
WIDENING = {"mean", "prod", "sum"}
# Options that a value of one type may stand for: what that must satisfy, and the field that it sets.
POSITIONAL = {
    "AddOptions": [("detail::Number", "alpha")],
    "AddcmulOptions": [("detail::Number", "value")],
    "DTypeOptions": [("std::same_as<DType>", "dtype")],
    "DropoutOptions": [("std::same_as<bool>", "training")],
    "IndexPutOptions": [("std::same_as<bool>", "accumulate")],
    "ReduceOptions": [("std::same_as<bool>", "keepdim")],
    "SortOptions": [("std::same_as<bool>", "descending")],
    "TensorOptions": [("std::same_as<DType>", "dtype"), ("std::same_as<Device>", "device")],
    "TopkOptions": [("std::same_as<bool>", "largest")],
}


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str
    default: str = ""

    def __str__(self) -> str:
        return f"{self.type} {self.name}" + (f" = {self.default}" if self.default else "")

    def is_tensor(self) -> bool:
        return self.type in ("const Tensor&", "const TensorOrScalar&")


@dataclass(frozen=True)
class Function:
    result: str
    name: str
    parameters: tuple[Parameter, ...]

    def signature(self, skipped: int = 0) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters[skipped:]))})"

    def arguments(self, skipped: int = 0) -> list[str]:
        return [parameter.name for parameter in self.parameters[skipped:]]

    def without_defaults(self, end: int | None = None) -> "Function":
        bare = tuple(replace(parameter, default="") for parameter in self.parameters[:end])
        return replace(self, parameters=bare + self.parameters[len(bare) :])


def declared_functions(source: str, marker: str) -> Iterator[Function]:
    for result, name, parameters in re.findall(rf"^{marker}([\w:<>& ]+) (\w+)\(([^;]*)\);", source, re.MULTILINE):
        pattern = r"\s*([^,=]+) (\w+)(?: = ([^,]+))?(?:,|$)"
        yield Function(result, name, tuple(Parameter(*parts) for parts in re.findall(pattern, parameters)))


def with_complete_defaults(function: Function) -> Iterator[Function]:
    """Overloads in place of the defaults whose types need Tensor, which is not yet complete."""
    ends = [i for i, p in enumerate(function.parameters) if p.default and re.search("Tensor|Options", p.type)]
    for start, end in zip([0, *(end + 1 for end in ends)], [*ends, len(function.parameters)], strict=True):
        yield replace(function, parameters=function.parameters[:end]).without_defaults(start)


def positional_forms(function: Function) -> Iterator[tuple[str, Function, str]]:
    """The template's head, the function with a value for its options, and those options."""
    options = re.sub(r"const (\w+)&", r"\1", function.parameters[-1].type)
    for concept, field in POSITIONAL.get(options, []):
        parameters = (*function.without_defaults().parameters[:-1], Parameter("T", field))
        yield f"template <{concept} T>", replace(function, parameters=parameters), f"{options}{{.{field} = {field}}}"


def takes_sizes(function: Function, position: int) -> bool:
    return function.name in VARIADIC and function.parameters[position].type in ("const Shape&", "const Axes&")


def call(name: str, arguments: list[str]) -> str:
    return f"{name}({', '.join(arguments)})"


class Writer:
    def __init__(self) -> None:
        self.members: list[str] = []
        self.definitions: list[str] = []
        self.spellings: list[str] = []

    def add_member(self, head: str, function: Function) -> None:
        declaration = f"  {head}{function.result} {function.signature(1)}"
        if not function.name.endswith("_"):
            self.members.append(f"{declaration} const;")
            return
        forwarding = f"{{ return {call(function.name, function.arguments(1))}; }}"
        self.members += [f"{declaration} const&;", f"{declaration} && {forwarding}", f"{declaration} const&& = delete;"]

    def add_method(self, function: Function, body: str) -> None:
        """`body` is an expression with places for the further `arguments`, and for all the `tensors`."""
        qualifier = "const&" if function.name.endswith("_") else "const"
        for form in with_complete_defaults(function):
            self.add_member("", form)
            tensors = [parameter.name for parameter in form.parameters[1:] if parameter.is_tensor()]
            value = body.format(
                arguments="".join(f", {name}" for name in form.arguments(1)), tensors=", ".join([SELF, *tensors])
            )
            signature = form.without_defaults().signature(1)
            self.definitions.append(f"{form.result} TensorMethods::{signature} {qualifier} {{ return {value}; }}")
        for head, form, options in positional_forms(function):
            self.add_member(f"{head} ", form)
            value = call(form.name, [*form.arguments(1)[:-1], options])
            self.spellings.append(
                f"{head} {form.result} detail::TensorMethods::{form.signature(1)} {qualifier} {{ return {value}; }}"
            )
        if len(function.parameters) == 2 and takes_sizes(function, 1):
            head = "template <std::integral... T> requires(sizeof...(T) > 0)"
            sizes = function.parameters[1].type.removeprefix("const ").removesuffix("&")
            self.members.append(f"  {head} Tensor {function.name}(T... sizes) const;")
            self.spellings.append(
                f"{head} Tensor detail::TensorMethods::{function.name}(T... sizes) const"
                f" {{ return {function.name}({sizes}{{sizes...}}); }}"
            )

    def add_widening(self, name: str) -> None:
        head = "template <std::same_as<DType> T> Tensor"
        for parameters, arguments in (
            ("T dtype", "{}, {.dtype = dtype}"),
            ("const Axes& axes, bool keepdim, T dtype", "axes, {keepdim, dtype}"),
        ):
            self.members.append(f"  {head} {name}({parameters}) const;")
            self.spellings += [
                f"{head} {name}(const Tensor& x, {parameters}) {{ return {name}(x, {arguments}); }}",
                f"{head} detail::TensorMethods::{name}({parameters}) const {{ return {name}({arguments}); }}",
            ]

    def add_op(self, op: Function) -> None:
        for head, form, options in positional_forms(op):
            value = call(op.name, [*form.arguments()[:-1], options])
            self.spellings.append(f"{head} {op.result} {form.signature()} {{ return {value}; }}")
        if takes_sizes(op, 0):
            head = "template <std::integral... T> requires(sizeof...(T) > 0)"
            self.spellings.append(f"{head} Tensor {op.name}(T... sizes) {{ return {op.name}(Shape{{sizes...}}); }}")
        if op.name in WIDENING:
            self.add_widening(op.name)
        if not op.parameters[0].is_tensor() or NOT_METHODS.fullmatch(op.name):
            return
        self.add_method(op, f"tenon::{op.name}({SELF}{{arguments}})")
        if IN_PLACE.fullmatch(op.name):
            compute = "[&](const Tensor& old) {{ return tenon::" + op.name + "(old{arguments}); }}"
            in_place = replace(op, name=f"{op.name}_", result="const Tensor&")
            self.add_method(in_place, f'updated("{in_place.name}", ' + "{{{tensors}}}, " + compute + ")")


def source_file(purpose: str, includes: list[str], namespace: str, lines: list[str]) -> str:
    opening = [
        f"// {purpose}",
        f"// {NOTICE}",
        "",
        "// clang-format off",
        *(f"#include {name}" for name in includes),
        "",
    ]
    return "\n".join([*opening, f"namespace {namespace} {{", "", *lines, "", f"}}  // namespace {namespace}", ""])


def written_files() -> dict[str, str]:
    headers = sorted((ROOT / "include/tenon/ops").glob("*.hpp"))
    source = "".join(path.read_text() for path in headers)
    source = re.sub(r"namespace detail \{.*?\}  // namespace detail", "", source, flags=re.DOTALL)
    writer = Writer()
    for op in declared_functions(source, "TENON_API "):
        writer.add_op(op)
    for op in declared_functions((ROOT / "ops/in_place.hpp").read_text(), "(?=const)"):
        if op.name.endswith("_"):
            writer.add_method(op, f"detail::{op.name}({SELF}{{arguments}})")

    used = set(re.findall(r"\w+", "".join(writer.members)))
    types = re.findall(
        r"^(class|struct|enum class) (?:TENON_API )?(\w+)( : std::uint8_t)? [:{]",
        (ROOT / "include/tenon/tensor.hpp").read_text() + source,
        re.MULTILINE,
    )
    methods = [
        *(f"{kind} {name}{base};" for kind, name, base in types if name in used),
        "",
        "namespace detail {",
        "",
        "class TENON_API TensorMethods {",
        " public:",
        *writer.members,
        "};",
        "",
        "}  // namespace detail",
    ]
    ops = [f"<tenon/ops/{path.name}>" for path in headers]
    basics = ["<tenon/dtype.hpp>", "<tenon/shape.hpp>", "<optional>"]
    return {
        "include/tenon/detail/tensor_methods.hpp": "#pragma once\n\n"
        + source_file("The ops as methods. Each is described at its free function.", basics, "tenon", methods),
        "include/tenon/spellings.hpp": "#pragma once\n\n"
        + source_file("A single value in place of options, and sizes without braces.", ops, "tenon", writer.spellings),
        "ops/methods.cpp": source_file(
            "Each method calls its op.", ['"ops/in_place.hpp"', *ops], "tenon::detail", writer.definitions
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    checks = parser.parse_args().check
    for name, text in written_files().items():
        path = ROOT / name
        if path.exists() and path.read_text() == text:
            continue
        if checks:
            print(f"{name} is out of date; run scripts/make_methods.py", file=sys.stderr)
            return 1
        path.write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
