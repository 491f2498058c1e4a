"""Whether a place in Markdown text shows something, as code or a quotation, instead of saying it."""

import re

_LEAD = re.compile(r"(?:[ \t>]|[-*+] |[0-9]{1,9}[.)] )*+")  # indentation, quotation and list marks
_FENCE = re.compile(r"(`{3,}+)[^`]*+|(~{3,}+).*+")
_TICKS = re.compile(r"`++")
_LANGUAGE = re.compile(r"\w++\s*+")
_HTML_CODE = re.compile(r"<(/?)(?:pre|code)(?:>| [^<>]{0,200}+>)", re.IGNORECASE)
_INDENT = 4  # columns that make a line code


class Prose:
    """The Markdown before a piece of markup, which tells whether that is quoted.

    It collects the text that went on, and reads it only when asked, which most answers never need.
    """

    __slots__ = (
        "_fence", "_fence_lead", "_in_html_code", "_is_new_line", "_is_quoted", "_is_set_off", "_span",
        "_span_has_markup", "is_blank", "unread",
    )  # fmt: skip

    def __init__(self) -> None:
        self.unread: list[str] = []
        self.is_blank = True  # up to where it was last asked
        self._fence = ""  # the run that opened a block of code
        self._fence_lead = ""  # what stood before that run
        self._span = ""  # the run that opened code in this line
        self._span_has_markup = False
        self._in_html_code = False
        self._is_quoted = False  # A quotation goes on to the next blank line, even without its mark.
        self._is_set_off = False  # This line is indented, or is a line of a diff.
        self._is_new_line = True

    def is_showing(self) -> bool:
        """Whether the marker that comes next is an example."""
        lines = "".join(self.unread).split("\n")
        self.unread.clear()
        for number, line in enumerate(lines):
            if number or self._is_new_line:
                self._begin(line, is_whole=number + 1 < len(lines))
            elif not self._fence:
                self._read_spans(line)
            self.is_blank = self.is_blank and not line.strip()
        self._is_new_line = False
        self._span_has_markup = bool(self._span)
        return bool(self._fence or self._span or self._in_html_code or self._is_quoted or self._is_set_off)

    def _begin(self, line: str, is_whole: bool) -> None:
        # A stray backtick must hide no call, so a span outlasts its line only if markup has begun in it.
        if not self._span_has_markup or (is_whole and not line.strip()):
            self._span = ""
        lead = _LEAD.match(line)
        assert lead
        marks, rest = lead[0].expandtabs(_INDENT), line[lead.end() :].rstrip()
        is_indented = marks.startswith(" " * _INDENT) and not self.is_blank
        self._is_set_off = is_indented or (line in ("+", "-") and not is_whole)
        if self._fence:
            if rest.startswith(self._fence) and not rest.strip(self._fence[0]) and self._closes_fence(marks):
                self._fence = ""
        elif fence := _FENCE.fullmatch(rest):
            self._fence, self._fence_lead, self._is_quoted = fence[1] or fence[2], marks, False
        else:
            self._is_quoted = ">" in marks or (self._is_quoted and not (is_whole and not rest))
            self._read_spans(rest)

    def _closes_fence(self, marks: str) -> bool:
        """A fence that is quoted, or indented further than the opening one, is a line of the block."""
        is_aligned = len(marks) < len(self._fence_lead) + _INDENT and not marks.strip(" >")
        return is_aligned and marks.count(">") <= self._fence_lead.count(">")

    def _read_spans(self, text: str) -> None:
        for tag in _HTML_CODE.finditer(text):
            if text[tag.start() - 1 : tag.start()] != "`":
                self._in_html_code = not tag[1]
        opened = len(text)
        for run in _TICKS.finditer(text):
            if not self._span:
                self._span, opened = run[0], run.end()
                self._span_has_markup = False
            elif run[0] == self._span:
                self._span = ""
        if len(self._span) >= 3 and _LANGUAGE.fullmatch(text, opened):  # as in "Like so: ```xml"
            self._fence, self._fence_lead = self._span, ""
