"""Prints a Rust file that compiles only while the public interface of `wave` and `wave-kernels` is all there.

usage: list-interface.py FOLDER EARLIER... > tests/fixtures/interface-VERSION.rs

Run it once for each release. It leaves out what the EARLIER releases' files have. FOLDER has rustdoc's JSON (format 57)
for the crates in CRATES:

    RUSTC_BOOTSTRAP=1 RUSTDOCFLAGS='-Zunstable-options --output-format json' cargo doc --no-deps --workspace --lib

Each function gets a caller with the release's own signature. So rustc is the judge, and a looser bound is no break.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

CRATES = ["wave", "wave_kernels", "wave_core", "wave_emulator", "wave_runtime"]
PUBLIC_CRATES = ["wave", "wave_kernels"]
# Of these, some are unstable and the others follow from the rest.
SKIPPED_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "Unpin", "UnsafeUnpin", "Drop"}

Json = Any
# Where an item is defined, which may be a private module.
Definition = tuple[str, ...]


class Unnameable(Exception):
    """A signature has a type or a trait that no user can name."""


def tagged(value: Json) -> tuple[str, Json]:
    """The name and the contents of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


def as_argument(parameter: str) -> str:
    """`N` for `const N: usize`."""
    return parameter.removeprefix("const ").split(":")[0]


class Crate:
    def __init__(self, file: Path) -> None:
        self.json = json.loads(file.read_text())
        self.root = self.item(self.json["root"])

    def item(self, number: int) -> Json:
        return self.json["index"].get(str(number))

    def definition(self, number: int) -> Definition:
        return tuple(self.json["paths"].get(str(number), {}).get("path", ()))


class Interface:
    """Every public path, and the item that it names."""

    def __init__(self, folder: Path) -> None:
        crates = {name: Crate(folder / f"{name}.json") for name in CRATES}
        self.items = {
            crate.definition(item["id"]): (crate, item)
            for crate in crates.values()
            for item in crate.json["index"].values()
            if item["crate_id"] == 0
        }
        self.modules: dict[str, list[str]] = {}
        self.public: dict[Definition, str] = {}
        pending = [(name, crates[name], crates[name].root) for name in PUBLIC_CRATES]
        for path, crate, module in pending:
            for name, definition in sorted(self.exports(crate, module)):
                self.modules.setdefault(path, []).append(name)
                self.public.setdefault(definition, f"{path}::{name}")
                if definition in self.items and "module" in self.items[definition][1]["inner"]:
                    pending.append((f"{path}::{name}", *self.items[definition]))

    def exports(self, crate: Crate, module: Json) -> Iterator[tuple[str, Definition]]:
        for item in map(crate.item, module["inner"]["module"]["items"]):
            use = item["inner"].get("use")
            if use is None:
                yield item["name"], crate.definition(item["id"])
            elif use["is_glob"]:
                yield from self.exports(*self.items[crate.definition(use["id"])])
            else:
                yield use["name"], crate.definition(use["id"])


@dataclass(frozen=True)
class Speller:
    """Spells one crate's types as a user would."""

    crate: Crate
    public: dict[Definition, str]
    self_type: str = "Self"
    elided_lifetime: str = "'_"

    def path(self, path: Json, more: Iterable[str] = ()) -> str:
        definition = self.crate.definition(path["id"])
        if definition and definition[0] in ("core", "alloc", "std"):
            name = f"std::{definition[1]}::{definition[-1]}"
        elif definition in self.public:
            name = self.public[definition]
        else:
            raise Unnameable(path["path"])
        return name + self.arguments(path["args"], more)

    def arguments(self, arguments: Json, more: Iterable[str] = ()) -> str:
        kind, it = tagged(arguments or "none")
        if kind == "parenthesized":
            return f"({', '.join(map(self.type, it['inputs']))}){self.result(it['output'])}"
        parts = []
        for kind, argument in map(tagged, it["args"] if it else []):
            parts.append(self.lifetime(argument) if kind == "lifetime" else self.type(argument))
        for constraint in it["constraints"] if it else []:
            kind, binding = tagged(constraint["binding"])
            rest = f" = {self.type(binding['type'])}" if kind == "equality" else f": {self.bounds(binding)}"
            parts.append(constraint["name"] + self.arguments(constraint["args"]) + rest)
        return angled([*parts, *more])

    def lifetime(self, name: str | None) -> str:
        return self.elided_lifetime if name is None or name == "'_" else name

    def result(self, type_: Json) -> str:
        return f" -> {self.type(type_)}" if type_ else ""

    def bounds(self, bounds: Json) -> str:
        def bound(kind: str, it: Json) -> str:
            if kind == "outlives":
                return self.lifetime(it)
            return ("?" if it["modifier"] == "maybe" else "") + self.path(it["trait"])

        return " + ".join(bound(*tagged(it)) for it in bounds if "use" not in it)

    def type(self, type_: Json) -> str:
        kind, it = tagged(type_)
        match kind:
            case "resolved_path":
                alias = (self.crate.item(it["id"]) or {}).get("inner", {}).get("type_alias")
                return self.type(alias["type"]) if alias and not alias["generics"]["params"] else self.path(it)
            case "generic" | "primitive":
                return self.self_type if it == "Self" else str(it)
            case "tuple":
                return f"({', '.join(map(self.type, it))}{',' * (len(it) == 1)})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(it)}"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "borrowed_ref":
                lifetime = f"{self.lifetime(it['lifetime'])} ".replace("'_ ", "")
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "qualified_path":
                owner = self.type(it["self_type"])
                if it["trait"]["path"] or not owner.isidentifier():
                    owner = f"<{owner} as {self.path(it['trait'])}>"
                return f"{owner}::{it['name']}{self.arguments(it['args'])}"
        raise Unnameable(kind)

    def generics(self, generics: Json) -> tuple[list[str], list[str]]:
        """The parameters, and what must hold of them."""
        names, conditions = [], []
        for parameter in generics["params"]:
            kind, it = tagged(parameter["kind"])
            if not it.get("is_synthetic"):
                names.append(
                    f"const {parameter['name']}: {self.type(it['type'])}" if kind == "const" else parameter["name"]
                )
                conditions += [f"{parameter['name']}: {self.bounds(it['bounds'])}"] if it.get("bounds") else []
        for it in (predicate["bound_predicate"] for predicate in generics["where_predicates"]):
            conditions.append(f"{self.type(it['type'])}: {self.bounds(it['bounds'])}")
        return names, conditions


@dataclass(frozen=True)
class Scope:
    """The generics of the `impl` or the trait that an item is in."""

    names: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()

    def inner(self, speller: Speller, generics: Json) -> "Scope":
        names, conditions = speller.generics(generics)
        return Scope((*self.names, *names), (*self.conditions, *conditions))

    def function(self, signature: str, body: str) -> str:
        names = sorted(self.names, key=lambda name: not name.startswith("'"))
        where = f" where {', '.join(self.conditions)}" if self.conditions else ""
        return f"const _: () = {{ fn f{angled(names)}{signature}{where} {{ {body} }} }};"


def caller(speller: Speller, scope: Scope, path: str, function: Json) -> str:
    inputs = function["sig"]["inputs"]
    declared = speller.generics(function["generics"])[0]
    own = [as_argument(name) for name in declared if not name.startswith("'")]
    scope, types, result = scope.inner(speller, function["generics"]), [speller.type(it) for _, it in inputs], speller
    if inputs and inputs[0][0] == "self" and "borrowed_ref" in inputs[0][1]:
        # An elided lifetime of the result is that of `self`.
        scope, result = replace(scope, names=("'s", *scope.names)), replace(speller, elided_lifetime="'s")
        types[0] = result.type(inputs[0][1])
    names = [f"a{i}" for i in range(len(inputs))]
    call = f"{path}{'::' * bool(own)}{angled(own)}({', '.join(names)})"
    parameters = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    signature = f"({parameters}){result.result(function['sig']['output'])}"
    return scope.function(signature, f"unsafe {{ {call} }}" if function["header"]["is_unsafe"] else call)


def members(speller: Speller, scope: Scope, owner: str, numbers: list[int]) -> Iterator[str]:
    for item in filter(None, map(speller.crate.item, numbers)):
        (kind, it), path = tagged(item["inner"]), f"{owner}::{item['name']}"
        try:
            if kind == "function":
                yield caller(speller, scope, path, it)
            elif kind == "assoc_const":
                yield scope.function("()", f"let _: {speller.type(it['type'])} = {path};")
            elif not it["generics"]["params"]:
                yield scope.function(f"(_: &{path})", "")
        except Unnameable as name:
            yield f"// `{path}` has `{name}` in its signature, which is private."


def implementation(speller: Speller, block: Json, owner: Json) -> Iterator[str]:
    trait = block["trait"]
    if block["blanket_impl"] or block["is_negative"] or (trait and trait["path"] in SKIPPED_TRAITS):
        return
    speller = replace(speller, self_type=speller.type(block["for"]))
    scope = Scope().inner(speller, block["generics"])
    if block["is_synthetic"]:
        # rustdoc leaves the type's own bounds out of its `Send` and the like.
        scope = replace(scope, conditions=(*scope.conditions, *speller.generics(owner["generics"])[1]))
    if trait is None:
        yield from members(speller, scope, f"<{speller.self_type}>", block["items"])
        return
    items = [item for item in map(speller.crate.item, block["items"]) if item and "assoc_type" in item["inner"]]
    plain = [(item["name"], item["inner"]["assoc_type"]) for item in items]
    types = [f"{name} = {speller.type(it['type'])}" for name, it in plain if not it["generics"]["params"]]
    yield scope.function(f"(x: Box<{speller.self_type}>) -> Box<impl {speller.path(trait, types)} + ?Sized>", "x")


def shape(speller: Speller, path: str, item: Json) -> Iterator[str]:
    """A struct's fields, or an enum's variants. The patterns have no `..` or `_` unless a user's would need one."""
    kind, it = tagged(item["inner"])
    scope = Scope().inner(speller, it["generics"])
    patterns = []
    for variant in map(speller.crate.item, it["variants"]) if kind == "enum" else [item]:
        form, fields = tagged(tagged(variant["inner"])[1]["kind"])
        numbers = fields if form == "tuple" else fields["fields"] if fields else []
        shown = [speller.crate.item(number) for number in numbers if number is not None]
        is_open = "non_exhaustive" in variant["attrs"] or None in numbers
        is_open = is_open or bool(isinstance(fields, dict) and fields["has_stripped_fields"])
        bindings = [f"{field['name']}: a{i}" for i, field in enumerate(shown)] + [".."] * is_open
        uses = [f"let _: {speller.type(field['inner']['struct_field'])} = a{i};" for i, field in enumerate(shown)]
        name = f"{path}::{variant['name']}" if kind == "enum" else path
        patterns.append(f"{name} {{ {', '.join(bindings)} }} => {{ {' '.join(uses)} }}")
    patterns += ["_ => {}"] * (kind == "enum" and "non_exhaustive" in item["attrs"])
    yield scope.function(f"(x: {path}{angled(map(as_argument, scope.names))})", f"match x {{ {' '.join(patterns)} }}")


def checks(speller: Speller, path: str, item: Json) -> Iterator[str]:
    kind, it = tagged(item["inner"])
    if kind == "function":
        yield caller(speller, Scope(), path, it)
    elif kind in ("struct", "enum"):
        yield from shape(speller, path, item)
    elif kind == "trait":
        speller = replace(speller, self_type="This")
        scope = Scope().inner(speller, it["generics"])
        bound = path + angled(scope.names)
        scope = Scope(("This", *scope.names), (f"This: {bound}", *scope.conditions))
        yield from members(speller, scope, f"<This as {bound}>", it["items"])
        for parent in (bound for bound in it["bounds"] if "trait_bound" in bound):
            with suppress(Unnameable):
                yield scope.function(f"(x: This) -> impl {speller.bounds([parent])}", "x")
    blocks = it["implementations"] if kind == "trait" else it["impls"] if kind in ("struct", "enum") else []
    for block in map(speller.crate.item, blocks):
        # An impl of another crate's trait, or of a private one, is no part of the interface.
        with suppress(Unnameable):
            yield from implementation(speller, block["inner"]["impl"], it) if block else ()


def main() -> None:
    interface = Interface(Path(sys.argv[1]))
    earlier = {line for file in sys.argv[2:] for line in Path(file).read_text().splitlines()}
    lines = ["// What one release adds to the interface, as `scripts/list-interface.py` wrote it. It never changes."]
    for module, names in interface.modules.items():
        lines += [f"use {module}::{name} as _;" for name in names]
    for definition, path in interface.public.items():
        if definition in interface.items:
            crate, item = interface.items[definition]
            try:
                lines += checks(Speller(crate, interface.public), path, item)
            except Unnameable as name:
                lines.append(f"// `{path}` has `{name}` in its signature, which is private.")
    print("\n".join(line for line in dict.fromkeys(lines) if line not in earlier))


if __name__ == "__main__":
    main()
