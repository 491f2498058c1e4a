"""TOML files as people really save them."""

import pytest

from streamfsm.core.toml_file import parse_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_unicode_and_any_line_end_read_alike(encoding, line_end):
    assert parse_toml(f'a = "é"{line_end * 2}b = 1'.encode(encoding)) == {"a": "é", "b": 1}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('a = "é"'.encode("cp1252"), "save it as UTF-8"),
        (b"```toml\na = 1\n```", "line 1, column 1.: that is a Markdown fence"),
        ("a = 1\nb\N{NO-BREAK SPACE}= 2".encode(), "line 2, column 2.: that is a no-break space"),
        ("a = \N{LEFT DOUBLE QUOTATION MARK}b".encode(), "curly"),
        (b"a = " + b"[" * 5000, "nests too deep"),
        (b"a =", "end of document"),
    ],
    ids=range(6),
)
def test_the_cause_is_named(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse_toml(data)
