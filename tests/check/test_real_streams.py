"""The checker passes what the APIs' own makers send, and everything that streamfsm writes."""

import pytest

from streamfsm import Translator
from streamfsm.check import check_stream
from tests.check.streams import LEGAL, build
from tests.support.streams import CORPUS

# OpenAI restarts its summary in this one, so its deltas really do differ from its `done` event.
PROVIDER_FAULTS = {"openai--incomplete-summary-encrypted.sse": ["deltas"]}
# The model finished, but wrote invalid JSON. That is passed on, and looks the same as a cut call.
MODEL_FAULTS = {"together--reasoning-parallel-tools-bad-args.sse"}


def translate(source, upstream, client):
    translator = Translator(upstream, client)
    return translator.feed(source) + translator.keepalive() + translator.close()


def rules(data, dialect, **options):
    return [fault.rule for fault in check_stream(data, dialect, **options)]


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("dialect", "pattern"),
    [("responses", "openai--*"), ("anthropic", "*"), ("gemini", "*"), ("chat", "openai--t*")],
)
def test_the_makers_own_streams_pass(dialect, pattern):
    paths = list((CORPUS / "recordings" / dialect).glob(pattern))
    assert len(paths) >= 5
    for path in paths:
        assert rules(path.read_bytes(), dialect) == PROVIDER_FAULTS.get(path.name, []), path.name


@pytest.mark.corpus
@pytest.mark.parametrize("client", LEGAL)
@pytest.mark.parametrize("folder", [*(f"recordings/{dialect}" for dialect in LEGAL), "faults"])
def test_our_output_passes_for_every_recording(folder, client):
    upstream = "chat" if folder == "faults" else folder.removeprefix("recordings/")
    paths = sorted((CORPUS / folder).glob("*.sse"))
    assert paths
    found = {}
    for path in paths:
        source = path.read_bytes()
        faults = check_stream(translate(source, upstream, client), client, source=source)
        excused = "half-call" if path.name in MODEL_FAULTS else None
        found[path.name] = [str(fault) for fault in faults if fault.rule != excused]
    assert {name: faults for name, faults in found.items() if faults} == {}


@pytest.mark.parametrize("client", LEGAL)
@pytest.mark.parametrize("upstream", LEGAL)
def test_our_output_passes_wherever_the_source_is_cut(upstream, client):
    whole = build(upstream)
    event_ends = [end for end in range(len(whole) + 1) if whole[:end].endswith(b"\n\n")]
    for end in {*event_ends, *range(0, len(whole), 23)}:
        source = whole[:end]
        assert check_stream(translate(source, upstream, client), client, source=source) == [], end
