"""A bounded store of native binaries on disk. Whatever goes wrong with it only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from .. import ze

DEFAULT_LIMIT = 256 * 2**20

# Variables by which the runtimes below change the code that they generate.
_COMPILER_SETTINGS = ("CL_CONFIG_CPU_", "CL_CONFIG_USE_", "IGC_", "POCL_", "NEO", "CUDA_FORCE_")

# Entries, and the temporary files of writers that may have died. Nothing else is ever deleted.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.bin(\.[0-9a-f]{16})?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Measuring a large directory takes as long as a build. A writer does it again once it has used
# this share of the room that it saw, since other writers use that room too.
_SHARE_OF_ROOM = 1 / 16


class DiskCache:
    """Files named by the hash of their key. The least recently used go first."""

    def __init__(self, directory: Path, limit: int = DEFAULT_LIMIT) -> None:
        self.directory = directory
        self.limit = limit
        self._allowance = 0  # The bytes that may be stored before the directory is measured again.

    @classmethod
    def from_environment(cls) -> DiskCache | None:
        """The cache that DNNL_LZ_CACHE_DIR and DNNL_LZ_CACHE_LIMIT ask for, if any."""
        limit = os.environ.get("DNNL_LZ_CACHE_LIMIT") or str(DEFAULT_LIMIT)
        if not re.fullmatch(r"[0-9]{1,20}", limit):
            raise ValueError(f"DNNL_LZ_CACHE_LIMIT must be a number of bytes; got {limit!r}")
        try:
            directory = Path(os.environ.get("DNNL_LZ_CACHE_DIR") or _default_directory()).absolute()
        except (OSError, RuntimeError):  # There is no home, or no working directory.
            return None
        return cls(directory, int(limit)) if int(limit) else None

    def load(self, key: bytes) -> bytes | None:
        """What was stored under `key`, unless it is missing or damaged."""
        path = self._path(key)
        try:
            if not path.is_file() or path.stat().st_size > self.limit:
                return None
            entry = path.read_bytes()
        except OSError:
            return None
        data = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data

    def store(self, key: bytes, data: bytes) -> None:
        """Keep `data` under `key`, if the disk allows. Readers see all of it or none."""
        if _CHECKSUM_BYTES + len(data) > self.limit:
            return
        path = self._path(key)
        temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        with contextlib.suppress(OSError):
            # Entries are code that will run, so other users get no access to a new directory.
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                temporary.write_bytes(_checksum(key, data) + data)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
            self._allowance -= _CHECKSUM_BYTES + len(data)
            if self._allowance < 0:
                self._allowance = int(self._evict() * _SHARE_OF_ROOM)

    def _path(self, key: bytes) -> Path:
        return self.directory / f"{hashlib.sha256(key).hexdigest()}.bin"

    def _evict(self) -> int:
        """Deletes what is past the limit, and returns the bytes that are left below it."""
        entries = []
        with os.scandir(self.directory) as files:
            for file in files:
                if _OWN_FILE.fullmatch(file.name):
                    with contextlib.suppress(OSError):
                        status = file.stat()
                        entries.append((status.st_mtime_ns, status.st_size, file.name))
        room = self.limit - sum(size for _, size, _ in entries)
        for _, size, name in sorted(entries):
            if room >= 0:
                break
            with contextlib.suppress(OSError):
                (self.directory / name).unlink()
            room += size
        return room


def compiler_identity(device: ze.Device) -> tuple[object, ...]:
    """All that a native binary depends on, beside its code, constants and build flags."""
    properties = device.properties
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_COMPILER_SETTINGS))
    return (
        (properties.name, properties.vendor_id, properties.device_id, properties.uuid),
        (device.driver.is_portable, device.driver.version, device.module.native_uuid),
        settings,
    )


def _default_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "dnnl_lz"


def _checksum(key: bytes, data: bytes) -> bytes:
    return hashlib.sha256(key + data).digest()
