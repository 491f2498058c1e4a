"""Cython's declarations for a module, derived from its type annotations.

Cython gains nothing on plain Python until it knows the classes. A .pxd file tells it, and leaves the .py
file as it is. These are written at each build, so that no signature is kept in two places.
"""

import ast

_BUILTIN = {name: name for name in ("str", "bytes", "bytearray", "list", "dict", "set", "tuple")}
_BUILTIN |= {"ItemKind": "str", "Json": "dict", "bool": "bint", "Size": "Py_ssize_t", "Byte": "unsigned char"}
_C_TYPES = ("bint", "Py_ssize_t", "unsigned char")
_LITERALS = {ast.List: "list", ast.Dict: "dict"}
_CLOSURES = (ast.Lambda, ast.GeneratorExp, ast.FunctionDef, ast.Yield)


class Declarations:
    def __init__(self, sources):
        """`sources` is each module's text, by its name. A base class comes before its subclasses."""
        self.trees = {name: ast.parse(text) for name, text in sources.items()}
        self.homes = {}  # of the classes that become extension types
        self.attributes = {}
        for module, tree in self.trees.items():
            for node in tree.body:
                if isinstance(node, ast.ClassDef) and all(ast.unparse(b) in self.homes for b in node.bases):
                    self.homes[node.name] = module

    def of(self, module):
        self.used = set()
        lines = []
        for node in self.trees[module].body:
            if isinstance(node, ast.ClassDef) and node.name in self.homes:
                lines += self._class(node)
            elif isinstance(node, ast.FunctionDef):
                lines += self._function(node)
            elif isinstance(node, ast.Assign):  # a private global needs no dictionary
                names = [name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)]
                lines += [f"cdef object {name}" for name in names if name.startswith("_")]
            elif isinstance(node, ast.AnnAssign) and node.target.id.startswith("_"):
                lines.append(f"cdef {self._type(node.annotation)} {node.target.id}")
        self.used |= {
            alias.name
            for node in self.trees[module].body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            if self.homes.get(alias.name) == node.module
        }
        foreign = sorted(name for name in self.used if self.homes.get(name) != module)
        imports = [f"from {self.homes[name]} cimport {name}" for name in foreign]
        return "\n".join(["cimport cython", *imports, *lines, ""])

    def _type(self, annotation):
        if isinstance(annotation, ast.BinOp) and ast.unparse(annotation.right) == "None":
            inner = self._type(annotation.left)
            return "object" if inner in _C_TYPES else inner
        if isinstance(annotation, ast.Subscript):
            annotation = annotation.value
        name = annotation.id if isinstance(annotation, ast.Name) else None
        if name in self.homes:
            self.used.add(name)
            return name
        return _BUILTIN.get(name, "object")

    def _class(self, node):
        base = ast.unparse(node.bases[0]) if node.bases else ""
        inherited = self.attributes.get(base, {})
        own = {name: kind for name, kind in self._attributes(node).items() if name not in inherited}
        self.attributes[node.name] = inherited | own
        body = [f"cdef public {kind} {name}" for name, kind in own.items()]
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and not method.name.startswith("__"):
                body += self._function(method)
        return [
            f"cdef class {node.name}{base and f'({base})'}:",
            *(f"    {line}" for line in body or ["pass"]),
        ]

    def _attributes(self, node):
        """Each by its first assignment: an annotation, a parameter's, a constructor or a literal."""
        found = {each.target.id: self._type(each.annotation) for each in node.body if _is_declaration(each)}
        for method in node.body:
            if not isinstance(method, ast.FunctionDef):
                continue
            parameters = {arg.arg: arg.annotation for arg in method.args.args}
            for each in ast.walk(method):
                if isinstance(each, ast.AnnAssign) and _is_own(each.target):
                    found.setdefault(each.target.attr, self._type(each.annotation))
                for target in each.targets if isinstance(each, ast.Assign) else ():
                    if _is_own(target):
                        found.setdefault(target.attr, self._value_type(each.value, parameters))
                    for part in filter(_is_own, getattr(target, "elts", ())):
                        found.setdefault(part.attr, "object")
        return found

    def _value_type(self, value, parameters):
        if isinstance(value, ast.Name):
            return self._type(parameters.get(value.id))
        if isinstance(value, ast.Call):
            return self._type(value.func)
        if isinstance(value, ast.Constant):
            return _BUILTIN.get(type(value.value).__name__, "object")
        return _LITERALS.get(type(value), "object")

    def _function(self, node):
        """Nothing for what C cannot call directly."""
        inner = [each for statement in node.body for each in ast.walk(statement)]
        arguments = node.args
        if node.decorator_list or arguments.kwonlyargs or arguments.vararg or arguments.kwarg:
            return []
        if any(isinstance(each, _CLOSURES) for each in inner):
            return []
        required = len(arguments.args) - len(arguments.defaults)
        parameters = [
            "self"
            if arg.arg == "self"
            else f"{self._type(arg.annotation)} {arg.arg}{'=*' * (at >= required)}"
            for at, arg in enumerate(arguments.args)
        ]
        result = self._type(node.returns)
        failure = " except? -1" if result in _C_TYPES else ""
        variables = [
            f"{each.target.id}={kind}"
            for each in inner
            if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
            if (kind := self._type(each.annotation)) != "object"
        ]
        signature = f"cpdef {result} {node.name}({', '.join(parameters)}){failure}"
        return [f"@cython.locals({', '.join(variables)})", signature] if variables else [signature]


def _is_own(target):
    return isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self"


def _is_declaration(node):
    return isinstance(node, ast.AnnAssign) and node.value is None
