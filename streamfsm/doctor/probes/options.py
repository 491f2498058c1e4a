"""Efforts, sampling and images."""

import base64
import struct
import zlib
from collections.abc import Mapping

from streamfsm.core.jsontext import Json
from streamfsm.doctor.probe import Grade, Probe, ProbeGroup, ProbeResponse, ProbeResult, Workaround
from streamfsm.doctor.probes.calls import CALL, has_tools
from streamfsm.doctor.probes.common import REFUSED, TAKEN, YES, ask
from streamfsm.profiles import Profile
from streamfsm.request.settings import EFFORTS

_HELLO = "Answer with the one word: hello"


def _efforts_sent(profile: Profile) -> tuple[str, ...]:
    return profile.efforts if profile.model_efforts is None else profile.model_efforts


def _efforts_taken(profile: Profile, results: Mapping[str, ProbeResult]) -> Json:
    grades = {results[effort].grade for effort in EFFORTS}
    # A server that refuses none may be ignoring the field.
    if Grade.UNSURE in grades or Grade.REFUSED not in grades:
        return {}
    taken = [effort for effort in EFFORTS if results[effort].grade is Grade.YES]
    return {} if set(taken) == set(_efforts_sent(profile)) else {"model_efforts": taken}


def _green_square(side: int = 64) -> str:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\0\xb0\0" * side) * side)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _sees(response: ProbeResponse) -> ProbeResult:
    if "green" in response.text.lower():
        return YES
    return ProbeResult(Grade.UNSURE, "taken, but the model did not tell its colour")


def _images_taken(profile: Profile, results: Mapping[str, ProbeResult]) -> Json:
    grade = results["image"].grade
    return {} if grade is Grade.UNSURE else {"images": grade is Grade.YES}


GROUPS = (
    ProbeGroup(
        "efforts",
        tuple(
            Probe(
                effort,
                ask(_HELLO, reasoning={"effort": effort}),
                TAKEN,
                "effort|think",
                {"efforts": [effort], "model_efforts": [effort]},
            )
            for effort in EFFORTS
        ),
        _efforts_taken,
    ),
    ProbeGroup(
        "an effort beside tools",
        (
            Probe(
                "both",
                CALL | {"reasoning": {"effort": "low"}},
                TAKEN,
                "effort",
                workarounds=(Workaround(REFUSED, "by leaving it out", {"tools_while_thinking": False}),),
            ),
        ),
        needs=has_tools,
    ),
    ProbeGroup(
        "sampling",
        (
            Probe(
                "sampling",
                ask(_HELLO, temperature=0.5),
                TAKEN,
                "temperature",
                workarounds=(
                    Workaround(REFUSED, "by leaving it out", {"sampling": "never"}, only_chat=False),
                ),
            ),
        ),
    ),
    ProbeGroup(
        "images",
        (
            Probe(
                "image",
                ask(
                    "Name this image's colour in a word.",
                    {"type": "input_image", "image_url": _green_square()},
                ),
                _sees,
                "image|vision|multimodal",
                {"images": True},
            ),
        ),
        _images_taken,
    ),
)
