"""The steps from a client's body to the fields that its dialect's reader takes."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from streamfsm.core.failure import ApiError
from streamfsm.core.jsontext import JSON_ERRORS
from streamfsm.core.limits import Limits
from streamfsm.core.names import DialectName
from streamfsm.dialects import DIALECTS, find_dialect
from streamfsm.profiles import Profile
from streamfsm.request.decoding import LONG_BODY, body_text, check_depth, decode_text, without_lone_surrogates
from streamfsm.request.fields import Fields, ReadContext
from streamfsm.request.model import Request

Body = Mapping[str, Any] | bytes | bytearray | memoryview


class _Glance(Struct):
    """What the choice of a dialect needs of a body. The rest is skipped."""

    model: str = ""
    tools: list[Raw] | None = None
    functions: list[Raw] | None = None


def upstream_for(
    body: Body, client: DialectName, profile: Profile, model: str | None, limits: Limits
) -> DialectName:
    """The upstream's dialect, which may depend on the model and on whether there are tools."""
    if profile.has_one_dialect:
        return profile.dialect
    try:
        text = body_text(body, limits)
        seen = decode(without_lone_surrogates(text) if b"\\ud" in text else text, type=_Glance)
    except (ApiError, *JSON_ERRORS):  # The conversion will say what is wrong.
        seen = _Glance()
    profile = profile.for_model(model or seen.model)
    has_tools = seen.tools or seen.functions
    return client if client == profile.dialect_without_tools and not has_tools else profile.dialect


def open_body(
    body: Body, reading: ReadContext, raw_results: bool = False, tries_own: bool | None = None
) -> Fields:
    """`tries_own` says whether the dialect's own decoding is tried. By default it is, on a long body."""
    reader, limits = find_dialect(reading.dialect).request_reader(), reading.limits
    text = body_text(body, limits)
    tries_own = len(text) >= LONG_BODY if tries_own is None else tries_own
    quicker = reader.decode if tries_own and not reading.same_dialect else None
    decoded = decode_text(text, limits, reading.notes, quicker, raw_results)
    fields = (reader.fields or Fields)(decoded, "", reading)
    if fields.data.get(reader.history) is None:
        _refuse_other_dialects(fields, reader.history)
    if len(text) > 2 * limits.max_depth:
        check_depth(fields.data | {reader.history: None}, "", limits)
    return fields


def begin_request(fields: Fields, upstream: DialectName, model: str | None, stream: bool | None) -> Request:
    """Read what the reading of the rest depends on. `model` and `stream` override the body's."""
    reading, writer = fields.context, find_dialect(upstream).request_writer()
    request = Request(same_dialect=reading.same_dialect)
    request.asked_model, stated_stream = fields.get("model", str), fields.get("stream", bool)
    request.model = model or request.asked_model or ""
    request.stream = bool(stated_stream if stream is None else stream)
    reading.profile = profile = reading.profile.for_model(request.model)
    reading.takes_marks = writer.takes_marks is not None and writer.takes_marks(profile)
    request.choice = find_dialect(reading.dialect).request_reader().read_choice(fields)
    return request


def _refuse_other_dialects(body: Fields, missing: str) -> None:
    likely = [name for name, dialect in DIALECTS.items() if body.data.get(dialect.request_reader().history)]
    if likely:
        raise ApiError(missing, f"This field is missing. Is the client's dialect {' or '.join(likely)}?")
