"""How a case's header is told from other comments. Every pytest run loads this, so it imports nothing."""

REPRO_TABLE = (
    r"#+[^\S\n]*(?:\[+[^\S\n]*(?:tools?\W{1,3}repro\b[^\]\n]*|repro(?:\.[\w-]+)*|tools?\.[\w-]+\.variants)"
    r"[^\S\n]*\]*[^\S\n]*(?:#.*)?$|tool\.repro[\w.-]* *=)"
)
"""A comment that opens our table, or nearly does. Match it in any case."""
