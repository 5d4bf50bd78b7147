"""Prints requirements from pyproject.toml: those of the `build`, or each of the `floors` as a constraint for pip."""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
floors = [re.sub(r"(\[.*\])?>=", "==", each) for each in requirements if ">=" in each]
print(*{"build": settings["build-system"]["requires"], "floors": floors}[sys.argv[1]], sep="\n")
