# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, binding=False
"""The compiled twin of `_pure.py`, which documents it."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.string cimport memchr, memcmp, memcpy

ctypedef const unsigned char *text

cdef enum:
    DELTA, PADDING, NUMBER, COUNTER, SPACES


# The scanners need no length: a bytes object ends in a NUL, which stops every one of them.

cdef inline text skip_character(text at) noexcept:
    """Past one well-formed multi-byte UTF-8 character, or NULL."""
    cdef unsigned char lead = at[0], low = 0x80, high = 0xBF
    cdef int size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    cdef int i
    if lead < 0xC2 or lead > 0xF4:
        return NULL
    if lead == 0xE0: low = 0xA0     # overlong
    elif lead == 0xED: high = 0x9F  # surrogates
    elif lead == 0xF0: low = 0x90   # overlong
    elif lead == 0xF4: high = 0x8F  # past U+10FFFF
    for i in range(1, size):
        if at[i] < low or at[i] > high:
            return NULL
        low, high = 0x80, 0xBF
    return at + size


cdef inline text skip_hole(text start, int hole) noexcept:
    """The end of the hole that begins at `start`, or NULL."""
    cdef text at = start
    if hole == DELTA:
        while at != NULL and at[0] != b'"':
            if at[0] == b"\\":
                at = at + 2 if at[1] in b'"\\bfnrt' else NULL
            elif at[0] < 0x80:
                at = at + 1 if at[0] >= 0x20 else NULL
            else:
                at = skip_character(at)
        return at if at != start else NULL
    if hole == NUMBER or hole == COUNTER:
        while c"0" <= at[0] <= c"9" and at - start < 15:
            at += 1
        return at if at != start and start[0] != b"0" else NULL
    if hole == PADDING:
        while 0x20 <= at[0] <= 0x7E and at[0] not in b'"\\':
            at += 1
        return at
    while at[0] == b" ":
        at += 1
    return at


cdef inline text skip_literal(text at, text end, bytes literal) noexcept:
    cdef Py_ssize_t size = PyBytes_GET_SIZE(literal)
    return at + size if end - at >= size and memcmp(at, PyBytes_AS_STRING(literal), size) == 0 else NULL


cdef inline char *put(char *out, const void *data, Py_ssize_t size) noexcept:
    memcpy(out, data, size)
    return out + size


@cython.final
cdef class Splicer:
    cdef tuple literals
    cdef bytes holes, head, middle, tail, last_frame
    cdef bytearray deltas
    cdef Py_ssize_t longest, sequence, budget
    cdef bint tags
    cdef readonly Py_ssize_t hits

    def __init__(self, longest_frame):
        self.longest = min(longest_frame, 1 << 30)

    def arm(self, envelope, output, Py_ssize_t sequence, Py_ssize_t budget, bint tags):
        cdef bytes literal
        literals, holes = envelope
        if len(literals) != len(holes) + 1 or DELTA not in holes:
            raise ValueError("not an envelope")
        self.head, self.middle, self.tail = output
        self.literals = tuple([literal for literal in literals])
        self.holes = bytes(holes)
        self.sequence, self.budget, self.tags = sequence, budget, tags
        self.deltas = bytearray()
        self.last_frame = b""
        self.hits = 0

    def disarm(self):
        run = self.last_frame, bytes(self.deltas)
        self.holes = self.last_frame = self.deltas = None
        return run

    def splice(self, frame, /):
        if self.holes is None or type(frame) is not bytes or PyBytes_GET_SIZE(frame) > self.longest:
            return None
        cdef text at = <text>PyBytes_AS_STRING(frame)
        cdef text end = at + PyBytes_GET_SIZE(frame)
        cdef text start, delta = NULL
        cdef Py_ssize_t i, size = 0, count = PyBytes_GET_SIZE(self.holes)
        cdef const char *holes = PyBytes_AS_STRING(self.holes)
        for i in range(count):
            start = skip_literal(at, end, <bytes>self.literals[i])
            at = skip_hole(start, holes[i]) if start != NULL else NULL
            if at == NULL:
                return None
            if holes[i] == DELTA:
                if delta != NULL and (at - start != size or memcmp(start, delta, size) != 0):
                    return None
                delta, size = start, at - start
        cdef Py_ssize_t held = PyByteArray_GET_SIZE(self.deltas)
        if skip_literal(at, end, <bytes>self.literals[count]) != end or held + size > self.budget:
            return None
        if self.tags and memchr(delta, c"<", size) != NULL:
            return None

        output = self.write(delta, size)
        PyByteArray_Resize(self.deltas, held + size)
        memcpy(PyByteArray_AS_STRING(self.deltas) + held, delta, size)
        self.last_frame = <bytes>frame
        self.hits += 1
        return output

    cdef bytes write(self, text delta, Py_ssize_t size):
        cdef char digits[20]
        cdef Py_ssize_t width = 0, number = self.sequence + self.hits
        while self.sequence >= 0 and (number or not width):
            width += 1
            digits[20 - width] = c"0" + number % 10
            number //= 10
        cdef Py_ssize_t head = len(self.head), middle = len(self.middle), tail = len(self.tail)
        cdef bytes output = PyBytes_FromStringAndSize(NULL, head + width + middle + size + tail)
        cdef char *out = put(PyBytes_AS_STRING(output), PyBytes_AS_STRING(self.head), head)
        out = put(out, &digits[0] + 20 - width, width)
        out = put(out, PyBytes_AS_STRING(self.middle), middle)
        out = put(out, delta, size)
        put(out, PyBytes_AS_STRING(self.tail), tail)
        return output
