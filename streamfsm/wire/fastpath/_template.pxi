# Part of _compiled.pyx. Without a compiler, `Template` is `bytes`.

cdef enum:
    MOST_HOLES = 24
    MOST_DIGITS = 20


cdef inline Py_ssize_t write_digits(char *end, Py_ssize_t number, int base) noexcept:
    """Write a number that is not negative, backwards from `end`. Returns how many digits it has."""
    cdef char *at = end
    while number or at == end:
        at -= 1
        at[0] = (<const char *>b"0123456789abcdef")[number % base]
        number //= base
    return end - at


@cython.final
cdef class Template:
    """Bytes with holes of %b, %d and %x, found once. `%` gives just what it gives on the bytes themselves."""

    cdef bytes text
    cdef Py_ssize_t holes[MOST_HOLES]
    cdef Py_ssize_t count

    def __cinit__(self, bytes text not None):
        cdef Py_ssize_t at = text.find(b"%")
        self.text = text
        while at >= 0:
            if self.count == MOST_HOLES or text[at + 1 : at + 2] not in (b"b", b"d", b"x"):
                raise ValueError(f"a template has at most {MOST_HOLES} holes, each %b, %d or %x")
            self.holes[self.count] = at
            self.count += 1
            at = text.find(b"%", at + 2)

    def __mod__(self, values):
        if type(values) is not tuple or len(<tuple>values) != self.count:
            return self.text % values
        cdef const char *source = PyBytes_AS_STRING(self.text)
        cdef const char *pieces[MOST_HOLES]
        cdef Py_ssize_t sizes[MOST_HOLES]
        cdef char digits[MOST_HOLES][MOST_DIGITS]
        cdef Py_ssize_t i, copied = 0, size = PyBytes_GET_SIZE(self.text) - 2 * self.count
        cdef long number
        cdef int overflow
        for i in range(self.count):
            value = (<tuple>values)[i]
            if source[self.holes[i] + 1] != b"b":
                number = PyLong_AsLongAndOverflow(value, &overflow) if type(value) is int else -1
                if number < 0:
                    return self.text % values
                if source[self.holes[i] + 1] == b"d":
                    sizes[i] = write_digits(digits[i] + MOST_DIGITS, number, 10)
                else:
                    sizes[i] = write_digits(digits[i] + MOST_DIGITS, number, 16)
                pieces[i] = digits[i] + MOST_DIGITS - sizes[i]
            elif type(value) is bytes:
                pieces[i], sizes[i] = PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value)
            elif type(value) is bytearray:
                pieces[i], sizes[i] = PyByteArray_AS_STRING(value), PyByteArray_GET_SIZE(value)
            else:
                return self.text % values
            size += sizes[i]
        cdef bytes filled = PyBytes_FromStringAndSize(NULL, size)
        cdef char *out = PyBytes_AS_STRING(filled)
        for i in range(self.count):
            out = put(put(out, source + copied, self.holes[i] - copied), pieces[i], sizes[i])
            copied = self.holes[i] + 2
        put(out, source + copied, PyBytes_GET_SIZE(self.text) - copied)
        return filled
