"""Which statements need which, so that no run is spent on a certain NameError."""

from collections import defaultdict
from dataclasses import dataclass

import libcst as cst
from libcst.metadata import Assignment, MetadataWrapper, ScopeProvider

from repro.workflows.reduce.layout import sole
from repro.workflows.reduce.program import Changes, Program


@dataclass(frozen=True)
class Use:
    bindings: frozenset[cst.CSTNode]
    """Every node that may have given it its value."""
    certain: bool = True
    """False for `thing.name`, which is matched to the members of classes by spelling alone."""


class Names:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.use: dict[cst.CSTNode, Use] = {}
        self.uses: dict[cst.CSTNode, list[cst.CSTNode]] = {}
        """By binding: a target, parameter, definition or imported name."""
        self._find_variables()
        self._find_attributes()
        for node in program.nodes:
            for binding in self.use[node].bindings if node in self.use else ():
                self.uses[binding].append(node)

    def _find_variables(self) -> None:
        scopes = MetadataWrapper(self._program.module, unsafe_skip_copy=True).resolve(ScopeProvider)
        for scope in set(scopes.values()):
            if scope is None:
                continue
            self.uses.update((self._binding(a), []) for a in scope.assignments if isinstance(a, Assignment))
            for access in scope.accesses:
                ours = [self._binding(found) for found in access.referents if isinstance(found, Assignment)]
                if ours and len(ours) == len(access.referents):
                    self.use[access.node] = Use(frozenset(ours))
        # `import a.b` also binds `a`, and `a.c` may work only because of `import a.b`.
        packages = defaultdict(set)
        for alias in self._program.all(cst.ImportAlias):
            if isinstance(self._program.parent[alias], cst.Import) and not alias.asname:
                packages[alias.evaluated_name.partition(".")[0]].add(alias)
        for group in packages.values():
            for node, use in self.use.items():
                if use.bindings & group:
                    self.use[node] = Use(use.bindings | group)

    @staticmethod
    def _binding(assignment: Assignment) -> cst.CSTNode:
        node = assignment.node
        if isinstance(node, cst.Import | cst.ImportFrom) and not isinstance(node.names, cst.ImportStar):
            for alias in node.names:
                if f"{alias.evaluated_alias or alias.evaluated_name}.".startswith(f"{assignment.name}."):
                    return alias
        return node

    def _find_attributes(self) -> None:
        program = self._program
        members: dict[str, set[cst.CSTNode]] = defaultdict(set)
        for method in program.all(cst.FunctionDef):
            if self.is_method(method) and not self.is_hook(method):
                members[method.name.value].add(method)
        for target in program.all(cst.Name):
            if target in self.uses and self._in_class_body(program.statement(target)):
                members[target.value].add(target)
        reads = []
        for node in program.all(cst.Attribute):
            if is_self(node.value) and isinstance(program.parent[node], cst.AssignTarget):
                members[node.attr.value].add(node)
                self.uses[node] = []
            elif node not in self.use and not self.is_module(node.value):
                reads.append(node)
        for node in reads:
            if node.attr.value in members:
                self.use[node] = Use(frozenset(members[node.attr.value]), certain=is_self(node.value))

    def is_method(self, function: cst.FunctionDef) -> bool:
        return self._in_class_body(function)

    def _in_class_body(self, statement: cst.CSTNode) -> bool:
        return isinstance(self._program.parent.get(self._program.parent[statement]), cst.ClassDef)

    def is_hook(self, function: cst.FunctionDef) -> bool:
        """A method that runs without being named."""
        return self.is_method(function) and function.name.value.startswith(("__", "forward"))

    def is_module(self, node: cst.CSTNode) -> bool:
        """An imported name, or a dotted path from one."""
        if node in self.use:
            return all(isinstance(binding, cst.ImportAlias) for binding in self.use[node].bindings)
        return isinstance(node, cst.Attribute) and self.is_module(node.value)

    def only_binding(self, binding: cst.CSTNode) -> bool:
        """Nothing else gives a value to the places that read this one."""
        return all(len(self.use[node].bindings) == 1 for node in self.uses[binding])

    def defined_by(self, statement: cst.CSTNode) -> list[cst.CSTNode]:
        """The bindings of a statement that is there to bind; none for any other."""
        small = sole(statement)
        if isinstance(small, cst.Assign):
            targets: list[cst.CSTNode] = [each.target for each in small.targets]
        else:
            targets = [small.target] if isinstance(small, cst.AnnAssign) else [statement]
        if isinstance(targets[0], cst.Tuple):
            targets[:1] = [element.value for element in targets[0].elements]
        return targets if all(target in self.uses for target in targets) else []

    def is_unused(self, statement: cst.CSTNode) -> bool:
        bindings = self.defined_by(statement)
        reads = (node for binding in bindings for node in self.uses[binding])
        return bool(bindings) and all(self._program.holds(statement, node) for node in reads)

    def dependents(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        """The statement, and all that could not run without it."""
        found, gone = [statement], set(self._program.subtree(statement))
        for dropped in found:
            for binding in self._program.subtree(dropped):
                for node in self.uses.get(binding, ()):
                    if node not in gone and self.use[node].certain and self.use[node].bindings <= gone:
                        found.append(self._program.statement(node))
                        gone.update(self._program.subtree(found[-1]))
        return found

    def with_orphans(self, changes: Changes) -> Changes:
        """Also removes the definitions whose last use these changes remove."""
        program = self._program
        kept = {node for new in changes.values() for part in new for node in program.subtree(part)}
        lost = [node for old in changes for node in program.subtree(old) if node not in kept]
        gone, result = set(lost), dict(changes)
        for node in lost:
            for binding in self.use[node].bindings if node in self.use else ():
                owner = program.statement(binding)
                bindings = self.defined_by(owner)
                if owner in gone or binding not in bindings or owner in kept:
                    continue
                if all(use in gone or program.holds(owner, use) for b in bindings for use in self.uses[b]):
                    result[owner] = ()
                    inner = [part for part in program.subtree(owner) if part not in gone and part not in kept]
                    gone.update(inner)
                    lost.extend(inner)
        return result


def is_self(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Name) and node.value == "self"
