"""What runs inside the interpreter under test. These modules import each other by their bare names."""
