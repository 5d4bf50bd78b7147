"""`python -m kernel_compiler` builds the libraries of a checkout, unless they are up to date."""

import argparse

from kernel_compiler import building

parser = argparse.ArgumentParser(prog="python -m kernel_compiler", description=__doc__)
parser.add_argument("sets", nargs="*", default=[building.NATIVE], help="instruction sets, `native` or `all`")
parser.add_argument("--architecture", default=building.ARCHITECTURE, choices=["x86_64", "aarch64"])
parser.add_argument("--list-others", action="store_true", help="only name the lesser sets that run here")
options = parser.parse_args()
if options.list_others:
    print(*building.sets_that_run_here()[1:])
    raise SystemExit
sets = building.sets_named(options.sets, options.architecture)
building.build([building.Library(each, building.ROOT / building.LIBRARIES) for each in sets])
