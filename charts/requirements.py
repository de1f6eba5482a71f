"""Prints what the `capi-sync` command needs, with any extras named: requirements.py [EXTRA]...

That is every dependency but `kubernetes`. Only users' own controllers import it, and it is larger
than all the others together. The image and `make demo` do without it.
"""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [each for name in sys.argv[1:] for each in project["optional-dependencies"][name]]
    for requirement in project["dependencies"] + extras:
        if not requirement.startswith("kubernetes"):
            print(requirement)
