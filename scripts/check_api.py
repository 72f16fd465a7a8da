#!/usr/bin/env python3
"""Checks that the public API of every published crate has only grown since the released commit.

It compares rustdoc's JSON of the two trees, with all features on. Each API becomes a set of named
promises, such as "this function has this signature" or "this type is Send", and every released one
must still hold. Items may move between private modules. It errs towards failing: renaming a generic
parameter is reported too.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "target"
# That of the toolchain in rust-toolchain.toml.
FORMAT_VERSION = 57
# Stands for a type or trait that users cannot name.
PRIVATE = "(private)"
UNSTABLE_TRAITS = (
    "::Freeze",
    "::UnsafeUnpin",
    "::StructuralPartialEq",
    "::TrivialClone",
)

Json = dict[str, Any]


@dataclass(frozen=True)
class Promise:
    """Something that a user's code may rely on."""

    # It must stay the same.
    signature: str = ""
    # What the user's code must satisfy: bounds, variants to match, methods to implement. These may
    # go, but none may be added.
    demands: frozenset[str] = frozenset()


Promises = Iterator[tuple[str, Promise]]


class Crate:
    """Reads the promises from one crate's rustdoc JSON."""

    def __init__(self, document: Json) -> None:
        if document["format_version"] != FORMAT_VERSION:
            sys.exit(
                f"rustdoc's JSON has format {document['format_version']}, not {FORMAT_VERSION}; "
                "adapt scripts/check_api.py to the new toolchain"
            )
        self.items: dict[int, Json] = {
            int(key): it for key, it in document["index"].items()
        }
        self.paths: dict[int, Json] = {
            int(key): it for key, it in document["paths"].items()
        }
        root = self.items[document["root"]]
        self.exports = list(self.find_exports(root["name"], root))
        self.public = {item["id"] for _, item in self.exports}

    def children(self, ids: Iterable[int | None]) -> list[Json]:
        """The items with these ids, without those that are private or hidden."""
        return [self.items[key] for key in ids if key is not None and key in self.items]

    def find_exports(self, path: str, module: Json) -> Iterator[tuple[str, Json]]:
        """Every item that users can name through a module, with that name."""
        for item in self.children(module["inner"]["module"]["items"]):
            name = item["name"]
            if use := item["inner"].get("use"):
                target = self.items.get(use["id"])
                if target is None or target["crate_id"] != 0:
                    name = f"{use['source']}::*" if use["is_glob"] else use["name"]
                elif use["is_glob"]:
                    yield from self.find_exports(path, target)
                    continue
                else:
                    name, item = use["name"], target
            yield f"{path}::{name}", item
            if "module" in item["inner"]:
                yield from self.find_exports(f"{path}::{name}", item)

    def name(self, key: int) -> str:
        """The name of a type or trait, without any of Hazcat's modules, which may be private."""
        known = self.paths.get(key)
        if known is None or (known["crate_id"] == 0 and key not in self.public):
            return PRIVATE
        path = known["path"]
        return "::".join([path[0], path[-1]] if path[0].startswith("hazcat") else path)

    def text(self, value: Any) -> str:
        """A type, bound or signature as text that is the same wherever it is declared."""
        match value:
            case {"id": int(key), "path": _, "args": arguments}:
                listed = self.text(arguments)
                return self.name(key) + (f"<{listed}>" if listed else "")
            case {
                "borrowed_ref": {
                    "lifetime": lifetime,
                    "is_mutable": is_mutable,
                    "type": to,
                }
            }:
                return f"&{lifetime + ' ' if lifetime else ''}{'mut ' * is_mutable}{self.text(to)}"
            case {"tuple": elements}:
                return f"({self.text(elements)})"
            case list():
                return ", ".join(self.text(it) for it in value if it is not None)
            case dict():
                return " ".join(self.field(key, it) for key, it in value.items() if it)
        return "" if value is None else str(value)

    def field(self, key: str, value: Any) -> str:
        """One field of a JSON object, without its key where that tells nothing."""
        wrappers = "resolved_path generic primitive type angle_bracketed args trait_bound trait"
        if key in wrappers.split():
            return self.text(value)
        return "" if value == "none" else f"{key}({self.text(value)})"

    def bounds(self, generics: Json) -> frozenset[str]:
        """Each bound on its own, whether it is written inline or after `where`."""
        bounded = [
            (it["name"], it["kind"]["type"]["bounds"])
            for it in generics["params"]
            if "type" in it["kind"] and not it["kind"]["type"]["is_synthetic"]
        ]
        found = set()
        for predicate in generics["where_predicates"]:
            if it := predicate.get("bound_predicate"):
                bounded.append((self.text(it["type"]), it["bounds"]))
            else:
                found.add(self.text(predicate))
        # `?Sized` removes a demand, where other bounds add one.
        found |= {
            f"{it['name']}: Sized"
            for it in parameters(generics)
            if "type" in it["kind"]
        }
        for subject, bounds in bounded:
            for bound in bounds:
                if (
                    "trait_bound" in bound
                    and bound["trait_bound"]["modifier"] == "maybe"
                ):
                    found.discard(f"{subject}: Sized")
                else:
                    found |= {f"{subject}: {it}" for it in self.implied(bound)}
        return frozenset(found)

    def implied(self, bound: Json) -> Iterator[str]:
        """A bound, and the public supertraits of a trait of this crate, which it also demands."""
        yield self.text(bound).strip()
        key = bound.get("trait_bound", {}).get("trait", {}).get("id")
        if key in self.public and "trait" in self.items[key]["inner"]:
            for parent in self.items[key]["inner"]["trait"]["bounds"]:
                yield from (it for it in self.implied(parent) if PRIVATE not in it)

    def promises(self) -> Promises:
        for path, item in self.exports:
            yield from self.of_item(path, item)
        for item in self.items.values():
            if "impl" in item["inner"] and item["crate_id"] == 0:
                yield from self.of_impl(item["inner"]["impl"])

    def of_item(
        self, path: str, item: Json, outer: frozenset[str] = frozenset()
    ) -> Promises:
        """`outer` has the bounds of the `impl` that the item is in."""
        ((kind, inner),) = item["inner"].items()
        generics = inner.get("generics") if isinstance(inner, dict) else None
        demands = outer | (self.bounds(generics) if generics else frozenset())
        signature = ""
        match kind:
            case "function":
                header, inputs = inner["header"], inner["sig"]["inputs"]
                has_self = bool(inputs) and inputs[0][0] == "self"
                signature = (
                    f"{'async ' * header['is_async']}{self.text(header['abi'])} "
                    f"{'method' if has_self else 'fn'}({self.text([it for _, it in inputs])})"
                    f" -> {self.text(inner['sig']['output']) or '()'}"
                )
                demands |= {"unsafe"} if header["is_unsafe"] else set()
                demands |= set() if header["is_const"] else {"not const"}
            case "constant" | "static" | "type_alias" | "assoc_const" | "assoc_type":
                signature = self.text(
                    [inner["type"], inner.get("bounds"), inner.get("is_mutable")]
                )
            case "proc_macro":
                signature = self.text(inner)
            case "use":
                signature = self.name(inner["id"])
            case "struct":
                yield from self.of_fields(path, item, inner["kind"])
            case "enum":
                yield from self.of_variants(path, item)
            case "trait":
                yield from self.of_trait(path, inner)
            case "module" | "macro":
                pass
            case _:
                sys.exit(
                    f"{path} is a {kind}; teach scripts/check_api.py to compare those"
                )
        # A parameter that has a default can be added.
        for index, it in enumerate(parameters(generics) if generics else []):
            default = next(iter(it["kind"].values())).get("default")
            yield (
                f"parameter {index} of {path}",
                Promise(f"{it['name']} {self.text(default)}"),
            )
            demands |= set() if default else {f"parameter {it['name']}"}
        yield f"{kind} {path}", Promise(signature, demands)
        for attribute in item["attrs"]:
            if isinstance(attribute, dict) and "repr" in attribute:
                yield f"the repr of {path}", Promise(self.text(attribute))

    def of_fields(self, path: str, item: Json, shape: Json | str) -> Promises:
        """Of a struct, or of an enum's variant."""
        form, inner = (
            (shape, []) if isinstance(shape, str) else next(iter(shape.items()))
        )
        ids = inner["fields"] if isinstance(inner, dict) else inner
        fields = self.children(ids)
        for field in fields:
            yield (
                f"field {path}.{field['name']}",
                Promise(self.text(field["inner"]["struct_field"])),
            )
        has_private = (
            inner["has_stripped_fields"] if isinstance(inner, dict) else None in ids
        )
        if not has_private and "non_exhaustive" not in item["attrs"]:
            names = frozenset(f"field {field['name']}" for field in fields)
            yield f"writing {path} as a literal", Promise(form, names)

    def of_variants(self, path: str, item: Json) -> Promises:
        variants = self.children(item["inner"]["enum"]["variants"])
        can_be_cast = all(it["inner"]["variant"]["kind"] == "plain" for it in variants)
        value = -1
        for variant in variants:
            name, inner = f"{path}::{variant['name']}", variant["inner"]["variant"]
            value = (
                int(inner["discriminant"]["value"])
                if inner["discriminant"]
                else value + 1
            )
            yield f"variant {name}", Promise(str(value) if can_be_cast else "")
            yield from self.of_fields(name, variant, inner["kind"])
        if "non_exhaustive" not in item["attrs"]:
            names = frozenset(f"variant {it['name']}" for it in variants)
            yield f"matching {path} exhaustively", Promise(demands=names)

    def of_trait(self, path: str, trait: Json) -> Promises:
        supertraits = {self.text(it).strip() for it in trait["bounds"]}
        is_sealed = any(PRIVATE in it for it in supertraits)
        for supertrait in supertraits:
            yield f"{path}: {supertrait}", Promise()
        if trait["is_dyn_compatible"]:
            yield f"dyn {path}", Promise()
        required = set(supertraits)
        for item in self.children(trait["items"]):
            ((kind, inner),) = item["inner"].items()
            default = {
                "function": "has_body",
                "assoc_type": "type",
                "assoc_const": "value",
            }[kind]
            if not inner[default]:
                required.add(item["name"])
            for name, it in self.of_item(f"{path}::{item['name']}", item):
                # An implementation repeats the item's bounds, so they cannot be loosened either.
                yield (
                    name,
                    it
                    if is_sealed
                    else Promise(f"{it.signature} {sorted(it.demands)}"),
                )
        if not is_sealed:
            safety = "unsafe" if trait["is_unsafe"] else "safe"
            yield f"implementing {path}", Promise(safety, frozenset(required))

    def of_impl(self, impl: Json) -> Promises:
        subject, trait = self.text(impl["for"]), self.text(impl["trait"])
        if (
            impl["blanket_impl"]
            or impl["is_negative"]
            or trait.endswith(UNSTABLE_TRAITS)
        ):
            return
        if PRIVATE in subject or PRIVATE in trait:
            return
        bounds, items = self.bounds(impl["generics"]), self.children(impl["items"])
        if trait:
            yield f"impl {trait} for {subject}", Promise(demands=bounds)
            subject = f"<{subject} as {trait}>"
            items = [item for item in items if "assoc_type" in item["inner"]]
        for item in items:
            yield from self.of_item(f"{subject}::{item['name']}", item, bounds)


def parameters(generics: Json) -> list[Json]:
    """The generic parameters that a user can write, which those of `impl Trait` are not."""
    return [
        it
        for it in generics["params"]
        if not it["kind"].get("type", {}).get("is_synthetic")
    ]


def output(*command: str | Path, **environment: str) -> str:
    """Runs a command. If it fails, so does this script, after the command's own message."""
    done = subprocess.run(
        command,
        check=False,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode != 0:
        sys.exit(done.returncode)
    return done.stdout


def read_api(tree: Path) -> dict[str, Promise]:
    """The promises of all published crates in a workspace."""
    manifest = f"--manifest-path={tree / 'Cargo.toml'}"
    metadata = json.loads(
        output("cargo", "metadata", "--no-deps", "--format-version=1", manifest)
    )
    api = {}
    libraries = {}
    for package in metadata["packages"]:
        if package["publish"] == []:
            continue
        name = package["name"]
        for feature, enabled in package["features"].items():
            api[f"feature {name}/{feature}"] = Promise()
            for other in set(enabled) & set(package["features"]):
                api[f"feature {name}/{feature} enabling {other}"] = Promise()
        for target in package["targets"]:
            if target["kind"] in (["lib"], ["proc-macro"]):
                libraries[name] = TARGET / "doc" / f"{target['name']}.json"
            elif target["kind"] == ["bin"]:
                api[f"program {target['name']}"] = Promise()

    # JSON is unstable. Only rustdoc is told to allow that, or cargo would rebuild dependencies.
    rustdoc = TARGET / "rustdoc-json"
    rustdoc.write_text(
        '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc -Zunstable-options --output-format=json "$@"\n'
    )
    rustdoc.chmod(0o755)
    for file in libraries.values():
        file.unlink(missing_ok=True)
    command = [
        "cargo",
        "doc",
        "--quiet",
        "--lib",
        "--no-deps",
        "--all-features",
        manifest,
    ]
    if tree == ROOT:
        # As scripts/test has it, so that no dependency is checked again.
        command += ["--workspace", "--example=publisher"]
    else:
        command += [f"--package={name}" for name in libraries]
    # Cargo would skip a crate whose HTML is up to date, unless the flags have changed.
    flags = f"--cfg=run_{time.time_ns()}"
    environment = {
        "RUSTDOC": str(rustdoc),
        "RUSTDOCFLAGS": flags,
        "CARGO_TARGET_DIR": str(TARGET),
    }
    output(ROOT / "scripts/ros", *command, **environment)
    for file in libraries.values():
        api.update(Crate(json.loads(file.read_text())).promises())
    return api


def breaks(released: dict[str, Promise], current: dict[str, Promise]) -> Iterator[str]:
    for name, old in sorted(released.items()):
        new = current.get(name)
        if new is None:
            yield f"{name} is gone"
        elif new.signature != old.signature:
            yield f"{name} has changed\n  from {old.signature}\n  to   {new.signature}"
        elif added := new.demands - old.demands:
            yield f"{name} now needs {', '.join(sorted(added))}"


def main() -> None:
    released = read_api(Path(output(ROOT / "scripts/released").strip()))
    found = list(breaks(released, read_api(ROOT)))
    if found:
        print("\n".join(found))
        sys.exit(
            f"{len(found)} changes break the released API; restore it, and add new items beside it"
        )
    print(f"public API: all {len(released)} promises of the released commit hold")


if __name__ == "__main__":
    main()
