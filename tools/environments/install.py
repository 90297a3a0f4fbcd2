"""Install a conda environment file into a folder, with nothing but Python: install.py FILE FOLDER."""

from __future__ import annotations

import asyncio
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

INSTALLER = "py-rattler==0.30.*"


def fetch_installer(folder: Path) -> None:
    """Makes `rattler` importable. Only its own folder is written to."""
    if not (folder / "rattler").exists() and importlib.util.find_spec("rattler") is None:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if subprocess.run([*command, "--target", str(folder), INSTALLER], check=False).returncode != 0:
            sys.exit(f"{INSTALLER} could not be installed; python3 needs its pip module (python3-pip on Debian)")
    sys.path.insert(0, str(folder))


def listed_under(key: str, text: str) -> list[str]:
    section = re.split(r"^\w+:", text.split(f"\n{key}:")[1], flags=re.MULTILINE)[0]
    return re.findall(r"^\s+- (.*\S)", section, flags=re.MULTILINE)


async def install(text: str, prefix: Path) -> None:
    rattler = importlib.import_module("rattler")
    named = re.search(r"^platform: (\S+)", text, flags=re.MULTILINE)
    platform = rattler.Platform(named[1]) if named else rattler.Platform.current()
    # Some packages have the platform in their name.
    wanted = [line.replace("_linux-64", f"_{platform}") for line in listed_under("dependencies", text)]
    packages = await rattler.solve(
        listed_under("channels", text),
        wanted,
        platforms=[platform, "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    cache = prefix.parent / "packages"
    await rattler.install(packages, prefix, cache_dir=cache, platform=platform, show_progress=sys.stderr.isatty())


def main() -> None:
    file, prefix = Path(sys.argv[1]), Path(sys.argv[2]).resolve()
    print(f"Installing {file} into {prefix}", file=sys.stderr)
    fetch_installer(prefix.parent / "installer")
    asyncio.run(install(file.read_text(), prefix))
    (prefix / ".installed").touch()
    # The installer's threads may still call into Python, which aborts if it is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
