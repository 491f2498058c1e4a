"""Cython's declarations for msgspec structs, so that their fields are read without a lookup by name.

Those lookups are a tenth of reading a chunk. As the interpreter does, the code asks once where each slot is.
"""

import ast
from itertools import count

_READER = '''\
cdef extern from *:
    """
    static Py_ssize_t OFFSETS[FIELDS];

    #ifndef HAS_READ_SLOT
    #define HAS_READ_SLOT
    #include <structmember.h>

    static PyObject *find_slot(PyObject *self, const char *name, Py_ssize_t *offset) {
        PyObject *found = PyObject_GetAttrString((PyObject *)Py_TYPE(self), name);
        if (!found) return NULL;
        if (Py_IS_TYPE(found, &PyMemberDescr_Type)) {
            PyMemberDef *member = ((PyMemberDescrObject *)found)->d_member;
            if (member->type == T_OBJECT_EX) *offset = member->offset;
        }
        Py_DECREF(found);
        return PyObject_GetAttrString(self, name);
    }

    static inline PyObject *read_slot(PyObject *self, const char *name, Py_ssize_t *offset) {
        PyObject *value = *offset && self != Py_None ? *(PyObject **)((char *)self + *offset) : NULL;
        return value ? Py_NewRef(value) : find_slot(self, name, offset);
    }
    #endif
    """
    Py_ssize_t OFFSETS[]
    object read_slot(object, const char *, Py_ssize_t *)
'''


def structs_in(source):
    """The fields of each public struct, by its name."""
    return {
        node.name: [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    }


def declare_slots(module, structs):
    """The text of a .pxd file."""
    lines, numbers = [], count()
    for name, fields in structs.items():
        lines.append(f"    ctypedef class {module}.{name} [object PyObject, check_size ignore]:")
        for field in fields:
            lines += [
                "        @property",
                f"        cdef inline object {field}(self):",
                f'            return read_slot(self, b"{field}", &OFFSETS[{next(numbers)}])',
                f"        @{field}.setter",
                f"        cdef inline int {field}(self, object value) except -1:",
                f'            setattr(self, "{field}", value)',
                "            return 0",
            ]
    text = "\n".join([_READER.replace("FIELDS", str(next(numbers))), *lines, ""])
    return text.replace("OFFSETS", f"offsets_{module.replace('.', '_')}")
