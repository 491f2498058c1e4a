# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, binding=False
"""The compiled twin of `_pure.py`, which documents it."""

cimport cython
from cpython.bytearray cimport (
    PyByteArray_AS_STRING, PyByteArray_FromStringAndSize, PyByteArray_GET_SIZE, PyByteArray_Resize,
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongAndOverflow
from libc.string cimport memchr, memcmp, memcpy

ctypedef const unsigned char *text

cdef enum:
    DELTA, PADDING, NUMBER, COUNTER, SPACES, CLOCK, UNREAD

cdef enum:
    UNREAD_DEPTH = 6
    LONGEST_UNREAD = 1 << 16

cdef enum:
    PLAIN, SEAMLESS, UNWRAPPED

cdef enum:
    KEPT_BETWEEN_RUNS = 512  # bytes of room for deltas
    BLOCK_BYTES = 1 << 13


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


cdef inline text skip_digits(text at) noexcept:
    """Past one or more, or NULL."""
    if not c"0" <= at[0] <= c"9":
        return NULL
    while c"0" <= at[0] <= c"9":
        at += 1
    return at


cdef text skip_scalar(text at) noexcept:
    if at[0] == b'"':
        at += 1
        while at[0] != b'"':
            if at[0] < 0x20:
                return NULL
            if at[0] != b"\\":
                at += 1
            elif at[1] in b'"\\/bfnrt':
                at += 2
            elif at[1] == b"u" and 0 <= read_hex(at + 2) <= 0xFF:
                at += 6
            else:
                return NULL
        return at + 1
    if at[0] == b"n":
        return at + 4 if at[1] == b"u" and at[2] == b"l" and at[3] == b"l" else NULL
    at += at[0] == b"-"
    at = at + 1 if at[0] == b"0" else skip_digits(at)
    if at != NULL and at[0] == b".":
        at = skip_digits(at + 1)
    if at != NULL and at[0] in b"eE":
        at = skip_digits(at + 2 if at[1] in b"+-" else at + 1)
    return at


cdef text skip_container(text at, int depth) noexcept:
    """An object where an even number of levels is left, else an array."""
    cdef bint is_object = depth % 2 == 0
    cdef unsigned char opening = c"{" if is_object else c"[", closing = c"}" if is_object else c"]"
    if not depth or at[0] != opening:
        return NULL
    at += 1
    if at[0] == closing:
        return at + 1
    while True:
        if is_object:
            at = skip_scalar(at) if at[0] == b'"' else NULL
            if at == NULL or at[0] != b":":
                return NULL
            at += 2 if at[1] == b" " else 1
        at = skip_container(at, depth - 1) if at[0] in b"[{" else skip_scalar(at)
        if at == NULL or at[0] != b",":
            return at + 1 if at != NULL and at[0] == closing else NULL
        at += 2 if at[1] == b" " else 1


cdef inline text skip_hole(text start, int hole) noexcept:
    """The end of the hole that begins at `start`, or NULL."""
    cdef text at = start
    if hole == DELTA:
        while at != NULL and at[0] != b'"':
            if at[0] == b"\\":
                at = at + 2 if at[1] in b'"\\/bfnrtu' else NULL
            elif at[0] < 0x80:
                at = at + 1 if at[0] >= 0x20 else NULL
            else:
                at = skip_character(at)
        return at if at != start else NULL
    if hole == UNREAD:
        at = skip_container(at, UNREAD_DEPTH)
        return at if at != NULL and at - start <= LONGEST_UNREAD else NULL
    if hole == NUMBER or hole == COUNTER or hole == CLOCK:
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


cdef inline bint ends_with(text at, text end, bytes literal) noexcept:
    """Whether just this is left, its blank line maybe written with CRLF."""
    cdef Py_ssize_t size = PyBytes_GET_SIZE(literal) - 2
    cdef const char *wanted = PyBytes_AS_STRING(literal)
    if size >= 0 and end - at == size + 4 and memcmp(wanted + size, b"\n\n", 2) == 0:
        return memcmp(at, wanted, size) == 0 and memcmp(at + size, b"\r\n\r\n", 4) == 0
    return skip_literal(at, end, literal) == end


cdef inline char *put(char *out, const void *data, Py_ssize_t size) noexcept:
    memcpy(out, data, size)
    return out + size


include "_template.pxi"


cdef inline long read_hex(text at) noexcept:
    cdef long value = 0
    cdef int i
    for i in range(4):
        if c"0" <= at[i] <= c"9":
            value = value * 16 + at[i] - c"0"
        elif c"a" <= at[i] | 0x20 <= c"f":
            value = value * 16 + (at[i] | 0x20) - c"a" + 10
        else:
            return -1
    return value


cdef char *respell(char *out, text at, text end) noexcept:
    """Copy a delta with the escapes that the general path writes, which never makes it longer. Or NULL."""
    cdef const char *plain = b'"\\\b\f\n\r\t'
    cdef const char *letters = b'"\\bfnrt'
    cdef const char *found
    cdef long code, low
    cdef int size
    if memchr(at, c"\\", end - at) == NULL:
        return put(out, at, end - at)
    while at < end:
        if at[0] != b"\\" or at[1] not in b"u/":
            size = 2 if at[0] == b"\\" else 1
            out, at = put(out, at, size), at + size
            continue
        code = c"/" if at[1] == b"/" else read_hex(at + 2)
        if code < 0:
            return NULL
        at += 2 if at[1] == b"/" else 6
        if 0xD800 <= code < 0xDC00 and at[0] == b"\\" and at[1] == b"u":
            low, at = read_hex(at + 2), at + 6
            code = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00 if 0xDC00 <= low < 0xE000 else -1
        found = <const char *>memchr(plain, code, 7) if 0 < code < 0x80 else NULL
        if found != NULL:
            out[0], out[1] = c"\\", letters[found - plain]
            out += 2
            continue
        if code < 0x20 or 0xD800 <= code < 0xE000:
            return NULL
        size = 1 if code < 0x80 else 2 if code < 0x800 else 3 if code < 0x10000 else 4
        out[0] = code if size == 1 else (0xF00 >> size) | (code >> 6 * (size - 1))
        for low in range(1, size):
            out[low] = 0x80 | (code >> 6 * (size - 1 - low)) & 0x3F
        out += size
    return out


cdef Py_ssize_t unwrap(char *out, text at, text end) noexcept:
    """The size of a delta without one level of escapes, or 0. It is written too, unless `out` is NULL."""
    cdef Py_ssize_t size = 0, kept
    while at < end:
        kept = 2 if at[0] == b"\\" else 1
        if kept == 2 and at[1] == b'"':
            return 0
        if kept == 2 and at[1] == b"\\":
            if end - at > 2 and at[2] in b"bfnrt":
                at += 1
            elif end - at > 3 and at[2] == b"\\" and at[3] in b'"\\':
                at += 2
            else:
                return 0
        if out != NULL:
            memcpy(out + size, at, kept)
        size, at = size + kept, at + kept
    return size


cdef inline text skip_frame(text at, text end) noexcept:
    """Past the first blank line, or NULL."""
    while at < end:
        at = <text>memchr(at, c"\n", end - at)
        if at == NULL:
            return NULL
        if at[1] == b"\n":
            return at + 2
        at += 1
    return NULL


def frame_end(bytes data not None, Py_ssize_t start, /):
    cdef text first = <text>PyBytes_AS_STRING(data)
    if not 0 <= start <= PyBytes_GET_SIZE(data):
        raise ValueError("not a place in the data")
    cdef text end = skip_frame(first + start, first + PyBytes_GET_SIZE(data))
    return end - first if end != NULL else 0


cdef struct Match:
    text delta, end  # as the run will hold it
    Py_ssize_t size  # of the delta as it is written
    char digits[MOST_DIGITS]  # The sequence number is the last `width` of these.
    Py_ssize_t width
    Py_ssize_t frame_size  # 0 if nothing is written


@cython.final
cdef class Splicer:
    cdef tuple literals
    cdef bytes holes, head, middle, tail, stops
    cdef bytes last_frame  # None between runs
    cdef bytearray deltas  # longer than the `held` bytes in use
    cdef Py_ssize_t longest, budget, held, sequence
    cdef int style
    cdef readonly Py_ssize_t hits

    def __cinit__(self, Py_ssize_t longest_frame):
        self.longest = min(longest_frame, 1 << 30)
        self.deltas = PyByteArray_FromStringAndSize(NULL, 0)

    def arm(
        self, list literals not None, bytes holes not None,
        bytes head not None, bytes middle not None, bytes tail not None,
        Py_ssize_t sequence, Py_ssize_t budget, bytes stops not None, int style, /,
    ):
        if len(literals) != len(holes) + 1 or memchr(PyBytes_AS_STRING(holes), DELTA, len(holes)) == NULL:
            raise ValueError("not an envelope")
        for literal in literals:
            if type(literal) is not bytes:
                raise TypeError("not an envelope")
        self.literals, self.holes = tuple(literals), holes
        self.head, self.middle, self.tail = head, middle, tail
        self.stops, self.style = stops, style
        self.start(sequence, budget)

    def resume(self, Py_ssize_t sequence, Py_ssize_t budget, /):
        if self.holes is None:
            raise ValueError("there was no run")
        self.start(sequence, budget)

    cdef void start(self, Py_ssize_t sequence, Py_ssize_t budget) noexcept:
        self.sequence, self.budget = sequence, budget
        self.last_frame = b""
        self.hits = self.held = 0

    def disarm(self):
        cdef bytes deltas = PyBytes_FromStringAndSize(NULL, self.held + 2)
        put(put(put(PyBytes_AS_STRING(deltas), b'"', 1), PyByteArray_AS_STRING(self.deltas), self.held), b'"', 1)
        run = self.hits, self.sequence, self.last_frame, deltas
        self.last_frame = None
        self.held = 0
        if PyByteArray_GET_SIZE(self.deltas) > KEPT_BETWEEN_RUNS:
            self.deltas = bytearray()
        return run

    def splice(self, frame, /):
        if self.last_frame is None or type(frame) is not bytes:
            return None
        cdef text at = <text>PyBytes_AS_STRING(frame)
        cdef Match match
        if not self.matches(at, at + PyBytes_GET_SIZE(frame), &match):
            return None
        output = self.written(&match)
        self.last_frame = <bytes>frame
        return output

    def splice_all(self, bytes data not None, Py_ssize_t start, list out not None, /):
        """An object for each frame would cost as much as matching it, so they are written in blocks."""
        if not 0 <= start <= PyBytes_GET_SIZE(data):
            raise ValueError("not a place in the data")
        cdef text first = <text>PyBytes_AS_STRING(data)
        cdef text at = first + start, last = NULL, end
        cdef char block[BLOCK_BYTES]
        cdef Py_ssize_t filled = 0
        cdef Match match
        while self.last_frame is not None:
            end = skip_frame(at, first + PyBytes_GET_SIZE(data))
            if end == NULL or not self.matches(at, end, &match):
                break
            if filled and filled + match.frame_size > BLOCK_BYTES:
                out.append(PyBytes_FromStringAndSize(block, filled))
                filled = 0
            if match.frame_size > BLOCK_BYTES:
                out.append(self.written(&match))
            else:
                self.write(block + filled, &match)
                filled += match.frame_size
            last, at = at, end
        if filled:
            out.append(PyBytes_FromStringAndSize(block, filled))
        if last != NULL:
            self.last_frame = data[last - first : at - first]
        return at - first

    cdef bint matches(self, text at, text end, Match *match) except -1:
        """A frame ends in a NUL or a line feed, and no hole takes either."""
        if end - at > self.longest:
            return False
        cdef text start, delta = NULL
        cdef Py_ssize_t i, size = 0, count = PyBytes_GET_SIZE(self.holes)
        cdef const char *holes = PyBytes_AS_STRING(self.holes)
        for i in range(count):
            start = skip_literal(at, end, <bytes>self.literals[i])
            at = skip_hole(start, holes[i]) if start != NULL else NULL
            if at == NULL:
                return False
            if holes[i] == DELTA:
                if delta != NULL and (at - start != size or memcmp(start, delta, size) != 0):
                    return False
                delta, size = start, at - start
        if not ends_with(at, end, <bytes>self.literals[count]):
            return False

        if self.held + size > PyByteArray_GET_SIZE(self.deltas):
            PyByteArray_Resize(self.deltas, self.held + size + self.held // 4 + 256)
        cdef char *kept = PyByteArray_AS_STRING(self.deltas) + self.held
        cdef char *kept_end = respell(kept, delta, delta + size)
        if kept_end == NULL or self.held + (kept_end - kept) > self.budget:
            return False
        match.delta, match.end = <text>kept, <text>kept_end
        match.size = self.written_size(match.delta, kept_end - kept)
        match.width = write_digits(match.digits + MOST_DIGITS, self.sequence, 10) if self.sequence >= 0 else 0
        match.frame_size = 0
        if PyBytes_GET_SIZE(self.tail):
            match.frame_size = len(self.head) + match.width + len(self.middle) + match.size + len(self.tail)
        return match.size > 0

    cdef Py_ssize_t written_size(self, text delta, Py_ssize_t size) noexcept:
        """0 if the delta has to take the general path."""
        cdef Py_ssize_t i
        for i in range(PyBytes_GET_SIZE(self.stops)):
            if memchr(delta, PyBytes_AS_STRING(self.stops)[i], size) != NULL:
                return 0
        if self.style == SEAMLESS:
            for i in range(size):
                if delta[i] == b"{" and (i == 0 or delta[i - 1] == b"}"):
                    return 0
        return unwrap(NULL, delta, delta + size) if self.style == UNWRAPPED else size

    cdef bytes written(self, Match *match):
        cdef bytes output = PyBytes_FromStringAndSize(NULL, match.frame_size)
        self.write(PyBytes_AS_STRING(output), match)
        return output

    cdef void write(self, char *out, Match *match) noexcept:
        """Add the delta to the run, and write its frame if it has one."""
        self.held += match.end - match.delta
        self.hits += 1
        if not match.frame_size:
            return
        out = put(out, PyBytes_AS_STRING(self.head), PyBytes_GET_SIZE(self.head))
        out = put(out, match.digits + MOST_DIGITS - match.width, match.width)
        out = put(out, PyBytes_AS_STRING(self.middle), PyBytes_GET_SIZE(self.middle))
        if self.style == UNWRAPPED:
            unwrap(out, match.delta, match.end)
        else:
            memcpy(out, match.delta, match.size)
        memcpy(out + match.size, PyBytes_AS_STRING(self.tail), PyBytes_GET_SIZE(self.tail))
        if match.width:
            self.sequence += 1
