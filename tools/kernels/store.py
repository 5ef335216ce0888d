"""The folder bin/: the binaries, their manifest, and the record of what each was made from."""

from __future__ import annotations

import hashlib
import json
import lzma
import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dnnl_lz._kernels import checkout, manifest

from .recipe import Recipe
from .variants import Variant

ROOT = Path(__file__).resolve().parents[2] / "spirv"


class Store:
    """The binaries under `root`. Each change is on disk at once, so a build can be interrupted."""

    def __init__(self, root: Path = ROOT) -> None:
        self.directory = root / "bin"
        self.records: dict[str, Any] = _load(self.directory / checkout.RECORDS)
        document = _load(self.directory / manifest.NAME)
        self._parts: dict[str, Any] = document.get("parts", {})
        self._entries: dict[str, Any] = document.get("binaries", {})
        self._lock = threading.Lock()

    def content(self, variant: Variant) -> bytes | None:
        """A binary without its compression, whose bytes depend on the liblzma at hand."""
        try:
            data = (self.directory / variant.file).read_bytes()
            return lzma.decompress(data) if variant.ptx_version else data
        except (FileNotFoundError, lzma.LZMAError):
            return None

    def contract(self, variant: Variant) -> Any:
        """What the manifest says of `variant`."""
        return manifest.expanded(self._entries[variant.file]["contract"], self._parts)

    def is_intact(self, variant: Variant) -> bool:
        """Whether the binary is there and listed, as the build left it."""
        content = self.content(variant)
        if content is None or variant.file not in self._entries:
            return False
        return self._has(variant, "content", _digest(content))

    def has_binary(self, recipe: Recipe) -> bool:
        """Whether the binary comes from the same preprocessed source and flags."""
        variant = recipe.variant
        return self.is_intact(variant) and self._has(variant, "code", recipe.code_digest)

    def has_contract(self, recipe: Recipe) -> bool:
        """Whether a binary that is current also has the same macros."""
        return self._has(recipe.variant, "macros", recipe.macro_digest)

    def has_files(self, recipe: Recipe) -> bool:
        """Whether a binary that is current is also on record with the files as they are."""
        return self._has(recipe.variant, "files", recipe.files)

    def put(self, recipe: Recipe, binary: bytes | None, contract: Mapping[str, Any] | None) -> None:
        """Records that `recipe` gives these. None stands for what is there already."""
        recipe.require_unedited()
        variant = recipe.variant
        if binary is not None and binary != self.content(variant):
            packed = lzma.compress(binary) if variant.ptx_version else binary
            self._write(variant.file, packed)
        with self._lock:
            if contract is not None:
                self._entries[variant.file] = {
                    "schedule": variant.schedule,
                    "architecture": variant.architecture,
                    "wide": variant.wide,
                    "contract": self._shared(contract),
                }
            content = self.records[variant.file]["content"] if binary is None else _digest(binary)
            self.records[variant.file] = {
                "content": content,
                "code": recipe.code_digest,
                "macros": recipe.macro_digest,
                "files": recipe.files,
            }
            self._save()

    def invalidate(self, variants: Collection[Variant]) -> None:
        """Makes these stale, whatever their sources."""
        for variant in variants:
            self.records.get(variant.file, {}).update(code=None)
        self._save()

    def keep_only(self, variants: Collection[Variant]) -> None:
        """Deletes all other binaries."""
        names = {variant.file for variant in variants}
        self.records = {name: r for name, r in self.records.items() if name in names}
        self._entries = {name: e for name, e in self._entries.items() if name in names}
        self._save()
        for path in (*self.directory.glob("*.spv"), *self.directory.glob("*.ptx.xz")):
            if path.name not in names:
                path.unlink()

    def _has(self, variant: Variant, key: str, value: object) -> bool:
        return bool(self.records.get(variant.file, {}).get(key) == value)

    def _shared(self, value: Any) -> Any:
        """`value` with each mapping in it moved to the parts."""
        if isinstance(value, list):
            return [self._shared(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        part = {name: self._shared(item) for name, item in value.items()}
        key = _digest(json.dumps(part).encode())[:10]
        self._parts[key] = part
        return f"@{key}"

    def _used_parts(self) -> dict[str, Any]:
        used: dict[str, Any] = {}
        pending = list(self._entries.values())
        while pending:
            value = pending.pop()
            if isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str) and value.startswith("@") and value[1:] not in used:
                used[value[1:]] = self._parts[value[1:]]
                pending.append(used[value[1:]])
        return used

    def _save(self) -> None:
        text = f'{{"binaries":{_lines(self._entries)},\n"parts":{_lines(self._used_parts())}}}\n'
        self._write(manifest.NAME, text.encode())
        self._write(checkout.RECORDS, f"{_lines(self.records)}\n".encode())

    def _write(self, name: str, data: bytes) -> None:
        self.directory.mkdir(exist_ok=True)
        partial = self.directory / f".{name}"
        partial.write_bytes(data)
        partial.replace(self.directory / name)


def _lines(table: Mapping[str, Any]) -> str:
    """JSON with a line for each item, so that a change shows as few lines."""
    items = (f'"{key}":{json.dumps(table[key], separators=(",", ":"))}' for key in sorted(table))
    return "{\n" + ",\n".join(items) + "\n}"


def _load(path: Path) -> Any:
    """An index that a merge has broken counts as empty, and so is made anew."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
