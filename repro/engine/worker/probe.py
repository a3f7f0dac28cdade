"""Prints the interpreter's version and import path. Any Python can parse this file."""

import sys

if __name__ == "__main__":
    own_folder = 0 if getattr(sys.flags, "safe_path", False) else 1
    sys.stdout.write("\nrepro-probe " + repr((tuple(sys.version_info[:3]), sys.path[own_folder:])) + "\n")
