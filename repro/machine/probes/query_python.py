"""Prints the fields of an `Interpreter`. Any Python can parse this file."""

import os
import site
import sys

if __name__ == "__main__":
    path = tuple(sys.path[0 if getattr(sys.flags, "safe_path", False) else 1 :])
    # An old virtualenv has its own `site`, without these functions.
    known = hasattr(site, "getsitepackages")
    sites = site.getsitepackages() + [site.getusersitepackages()] if known else []  # noqa: RUF005
    facts = (
        tuple(sys.version_info[:3]),
        ".".join(map(str, sys.version_info[:3])),
        os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        sys.prefix,
        path,
        tuple(folder for folder in path if folder in sites),
        "t" in getattr(sys, "abiflags", ""),
    )
    sys.stdout.write("\nrepro-probe " + repr(facts) + "\n")
