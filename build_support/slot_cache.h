/* Reading an attribute as CPython's interpreter does: each place remembers where it last found a slot.
 *
 * Cython looks the name up every time, so without this, compiled code reads a msgspec Struct more slowly
 * than plain Python does. setup.py puts READ_ATTRIBUTE in the place of Cython's own call.
 */
#include <structmember.h>

typedef struct {
    unsigned int version; /* Of the type. It is unique, changes when the type does, and is 0 for none. */
    Py_ssize_t offset;    /* 0 if the attribute is no slot. */
} SlotCache;

static __attribute__((noinline)) PyObject *read_attribute(PyObject *object, PyObject *name, SlotCache *cache) {
    PyTypeObject *type = Py_TYPE(object);
    if (!type->tp_version_tag || type->tp_version_tag != cache->version) {
        PyObject *found = type->tp_getattro == PyObject_GenericGetAttr ? _PyType_Lookup(type, name) : NULL;
        int is_member = found && Py_IS_TYPE(found, &PyMemberDescr_Type)
            && PyType_IsSubtype(type, PyDescr_TYPE(found));
        PyMemberDef *member = is_member ? ((PyMemberDescrObject *)found)->d_member : NULL;
        cache->offset = member && member->type == T_OBJECT_EX ? member->offset : 0;
        cache->version = type->tp_version_tag;
    }
    PyObject *value = cache->offset ? *(PyObject **)((char *)object + cache->offset) : NULL;
    return value ? Py_NewRef(value) : PyObject_GetAttr(object, name);
}

#define READ_ATTRIBUTE(object, name) ({ static SlotCache cache; read_attribute(object, name, &cache); })
