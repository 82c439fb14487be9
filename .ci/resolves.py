"""Checks that pip would find a wheel for all that each extra needs, on each platform.

Its arguments are the oldest and the newest Python's versions.
"""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

OLDEST, NEWEST = sys.argv[1:]
PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
EXTRAS = PROJECT["project"]["optional-dependencies"]


class Target(NamedTuple):
    platform: str  # as uv names it
    system: str
    machine: str
    python: str
    unsupported_extras: set[str]  # the extras whose packages have no build for it, as docs/platforms.md lists them
    macos: int = 0

    def filter_requirements(self, lines: Iterable[str]) -> Iterator[str]:
        """The requirements that apply. uv cannot tell: it leaves the marker `platform_version` empty."""
        markers = {
            "sys_platform": self.system,
            "platform_machine": self.machine,
            "platform_version": f"Darwin Kernel Version {self.macos + 9}.0.0" if self.macos else "",
            "python_version": self.python,
        }
        for line in lines:
            requirement = Requirement(line)
            if requirement.name == "dffdm":
                yield from self.filter_requirements(line for extra in requirement.extras for line in EXTRAS[extra])
            elif not requirement.marker or requirement.marker.evaluate(markers):
                yield line.partition(";")[0]


def resolve_versions(target: Target, extra: str, *options: str) -> set[str]:
    lines = [*PROJECT["build-system"]["requires"], *PROJECT["project"]["dependencies"], f"dffdm[{extra}]"]
    command = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate", *options, "-"]
    command += [f"--python-platform={target.platform}", f"--python-version={target.python}"]
    environment = os.environ | ({"MACOSX_DEPLOYMENT_TARGET": f"{target.macos}.0"} if target.macos else {})
    requirements = "\n".join(target.filter_requirements(lines))
    return set(subprocess.check_output(command, input=requirements, env=environment, text=True).split())


def has_wheels(target: Target) -> bool:
    """pip takes the newest version even if it must compile it, so an older one's wheel is not enough."""
    source_only: set[str] = set()
    for extra in EXTRAS.keys() - target.unsupported_extras:  # one by one, or a cap in one would hide a gap in another
        source_only |= resolve_versions(target, extra) - resolve_versions(target, extra, "--only-binary=:all:")
    verdict = f"no wheel for {source_only}" if source_only else "ok"
    print(target.platform, target.macos or "", f"Python {target.python}: {verdict}")
    return not source_only


def list_targets(python: str, unsupported_extras: set[str]) -> list[Target]:
    return [
        Target("x86_64-manylinux_2_36", "linux", "x86_64", python, unsupported_extras),
        Target("aarch64-manylinux_2_36", "linux", "aarch64", python, unsupported_extras),
        Target("x86_64-pc-windows-msvc", "win32", "AMD64", python, unsupported_extras),
        Target("aarch64-apple-darwin", "darwin", "arm64", python, unsupported_extras, macos=14),
        Target(
            "aarch64-apple-darwin",
            "darwin",
            "arm64",
            python,
            unsupported_extras | {"train", "video", "all", "test", "bench"},
            macos=13,
        ),
        Target("x86_64-apple-darwin", "darwin", "x86_64", python, {"train", "ray", "bench"}, macos=13),
    ]


targets = [*list_targets(OLDEST, set()), *list_targets(NEWEST, {"ray"})]
with ThreadPoolExecutor(6) as pool:
    sys.exit(not all(list(pool.map(has_wheels, targets))))
