"""The typed names are those of the code, and a type checker catches a typo in each kind."""

import re
import subprocess
import sys
from typing import get_args

from streamfsm import DialectName, Reason
from streamfsm.core import notes
from streamfsm.dialects import DIALECTS
from tests.support.streams import ROOT

RIGHT = """
from streamfsm import Gateway, Reason, Recovery, Target, Translator, convert_request
from streamfsm.adapters.asgi import TranslatingMiddleware
from streamfsm.adapters.httpx import TranslatingTransport

exchange = convert_request(b"", client="anthropic")
Translator("chat", "anthropic")
exchange.translator(calls="held")
exchange.translator(truncation="failed")
Recovery(b"", [Target("http://a")], truncation="failed")
Gateway(truncation="failed")
TranslatingTransport(truncation="failed")
TranslatingMiddleware(TranslatingMiddleware.__new__(TranslatingMiddleware), truncation="failed")
print(exchange.notes[0].code == "hosted_tool")
print(Reason.STREAM_TRUNCATED)
"""


def test_mypy_catches_each_typo(tmp_path):
    typos = {
        "anthropic": "antropic",
        "held": "hold",
        "truncation": "truncaton",
        "_tool": "_tol",
        "ATED": "ATE",
    }
    wrong = re.sub("|".join(typos), lambda found: typos[found[0]], RIGHT)
    (tmp_path / "right.py").write_text(RIGHT)
    (tmp_path / "wrong.py").write_text(wrong)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", *map(str, tmp_path.glob("*.py"))]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    pairs = enumerate(zip(RIGHT.split("\n"), wrong.split("\n"), strict=True), 1)
    changed = {("wrong", str(number)) for number, (one, other) in pairs if one != other}
    assert set(re.findall(r"(\w+)\.py:(\d+): error", said)) == changed and len(changed) == 10


def test_every_name_is_one_that_the_code_gives():
    """mypy shows the reverse for note codes."""
    own = [ROOT / f"streamfsm/{name}.py" for name in ("core/names", "core/notes", "request/notes")]
    source = "".join(path.read_text() for path in ROOT.glob("streamfsm/**/*.py") if path not in own)
    codes = [code for kind in (notes.Loss, notes.Repair, notes.AnswerNote) for code in get_args(kind)]
    assert [name for name in (*codes, *Reason) if f'"{name}"' not in source] == []
    assert get_args(DialectName) == tuple(DIALECTS)
