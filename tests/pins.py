"""python -m tests.pins [EXTRA ...]

Print the minimum versions in pyproject.toml as exact pins: Python, the base dependencies, and
those of each EXTRA.
"""

import re
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it


def minimum_versions(*extras):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = ["python" + project["requires-python"], *project["dependencies"]]
    for extra in extras:
        requirements += project["optional-dependencies"][extra]
    versions = {}
    for requirement in requirements:
        if not (match := re.fullmatch(r"([\w.-]+)>=([\d.]+)(,[<!][^;]+)?", requirement)):
            raise ValueError(f"Write {requirement!r} as NAME>=VERSION, so that it can be tested.")
        versions[match[1]] = match[2]
    return versions


if __name__ == "__main__":
    for name, version in minimum_versions(*sys.argv[1:]).items():
        print(f"{name}=={version}")
