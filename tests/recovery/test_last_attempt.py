"""The last attempt is the last, and is as careful as those before it."""

from tests.recovery.drive import NO_CONNECTION, Series
from tests.support.streams import call


def test_no_request_follows_the_last_attempt():
    series = Series(NO_CONNECTION, NO_CONNECTION, attempts=2)
    assert [tried.then for tried in series.recovery.tried] == ["retry", None]


def test_the_last_attempt_holds_its_calls_even_if_it_is_the_first_to_answer():
    series = Series(NO_CONNECTION, call(id="c", name="shell", arguments='{"cmd":"rm'), attempts=2)
    assert series.ending[0] != "completed"
    assert b"shell" not in series.output
