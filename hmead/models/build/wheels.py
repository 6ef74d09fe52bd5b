"""Downloading pinned distributions, to be read as data and never installed."""

import subprocess
import sys
from pathlib import Path
from zipfile import Path as ZipPath


def download_distribution(
    name: str, version: str, sha256: str, directory: Path, is_source: bool = False
) -> Path:
    """Download a wheel or a source archive into `directory` with pip, and verify its hash."""
    directory.mkdir(parents=True, exist_ok=True)
    requirements = directory / "requirements.txt"
    requirements.write_text(f"{name}=={version} --hash=sha256:{sha256}\n")
    kind = f"--no-binary={name}" if is_source else "--only-binary=:all:"
    options = ["--quiet", "--no-deps", kind, "--require-hashes"]
    command = [sys.executable, "-m", "pip", "download", *options]
    subprocess.run([*command, "-r", str(requirements), "-d", str(directory)], check=True)
    suffix = ".tar.gz" if is_source else "-*.whl"
    return next(directory.glob(f"{name.replace('-', '_')}-{version}{suffix}"))


def download_wheel(name: str, version: str, sha256: str, directory: Path) -> ZipPath:
    """Download a wheel as `download_distribution` does, and return its root."""
    return ZipPath(download_distribution(name, version, sha256, directory))
