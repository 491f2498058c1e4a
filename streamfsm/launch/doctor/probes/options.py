"""Efforts, sampling and images."""

import base64
import struct
import zlib
from collections.abc import Mapping

from streamfsm.launch.doctor.probes.calls import CALL, has_tools
from streamfsm.launch.doctor.probes.common import REFUSED, TAKEN, YES, ask
from streamfsm.launch.doctor.terms import Grade, Heard, Json, Mark, Mend, Probe, Topic
from streamfsm.request.profile import Profile
from streamfsm.request.settings import EFFORTS

_HELLO = "Answer with the one word: hello"


def _efforts_sent(profile: Profile) -> tuple[str, ...]:
    return profile.efforts if profile.model_efforts is None else profile.model_efforts


def _settle_efforts(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grades = {marks[effort].grade for effort in EFFORTS}
    # A server that refuses none may be ignoring the field.
    if Grade.UNSURE in grades or Grade.REFUSED not in grades:
        return {}
    taken = [effort for effort in EFFORTS if marks[effort].grade is Grade.YES]
    return {} if set(taken) == set(_efforts_sent(profile)) else {"model_efforts": taken}


def _green_square(side: int = 64) -> str:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\0\xb0\0" * side) * side)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _sees(heard: Heard) -> Mark:
    if "green" in heard.text.lower():
        return YES
    return Mark(Grade.UNSURE, "taken, but the model did not tell its colour")


def _settle_images(profile: Profile, marks: Mapping[str, Mark]) -> Json:
    grade = marks["image"].grade
    return {} if grade is Grade.UNSURE else {"images": grade is Grade.YES}


TOPICS = (
    Topic(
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
        _settle_efforts,
    ),
    Topic(
        "an effort beside tools",
        (
            Probe(
                "both",
                CALL | {"reasoning": {"effort": "low"}},
                TAKEN,
                "effort",
                mends=(Mend(REFUSED, "by leaving it out", {"tools_while_thinking": False}),),
            ),
        ),
        needs=has_tools,
    ),
    Topic(
        "sampling",
        (
            Probe(
                "sampling",
                ask(_HELLO, temperature=0.5),
                TAKEN,
                "temperature",
                mends=(Mend(REFUSED, "by leaving it out", {"sampling": "never"}, only_chat=False),),
            ),
        ),
    ),
    Topic(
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
        _settle_images,
    ),
)
