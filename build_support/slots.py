"""Cython's declarations for msgspec structs, so that their fields are read without a lookup by name.

Those lookups are a tenth of reading a chunk. As the interpreter does, the code asks once where each slot is.
"""

from itertools import count

_READER = '''\
cdef extern from *:
    """
    #include <structmember.h>
    static Py_ssize_t slot_offsets[%d];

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
    """
    Py_ssize_t slot_offsets[]
    object read_slot(object, const char *, Py_ssize_t *)
'''


def declare_slots(structs):
    """The text of a .pxd file. `structs` has the module and the fields of each, by its name."""
    lines, numbers = [], count()
    for name, (module, fields) in structs.items():
        lines.append(f"    ctypedef class {module}.{name} [object PyObject, check_size ignore]:")
        for field in fields:
            lines += [
                "        @property",
                f"        cdef inline object {field}(self):",
                f'            return read_slot(self, b"{field}", &slot_offsets[{next(numbers)}])',
            ]
    return "\n".join([_READER % next(numbers), *lines, ""])
