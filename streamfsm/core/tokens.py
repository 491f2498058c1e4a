"""The one estimate of tokens, made with no tokenizer.

Four ASCII characters make a token, and a Chinese character is one. Other scripts lie between.
"""

import msgspec

from streamfsm.core.jsontext import JSON_ERRORS

WEIGHT_OF_TOKEN = 4
MEDIUM_TOKENS = 1500  # An image or a document has a flat rate, since its encoded length says little.


def weight(text: str) -> int:
    """A text's size in ASCII characters. Weights can be summed before they are rounded to tokens."""
    if text.isascii():
        return len(text)
    try:
        size = len(msgspec.Raw(text))  # The text keeps this UTF-8, so writing it later encodes nothing.
    except UnicodeEncodeError:
        size = len(text.encode(errors="replace"))
    return len(text) + (size - len(text)) * 3 // 2


def json_weight(data: bytes) -> int:
    """The weight of JSON text, in which a \\u escape stands for one character."""
    if data.isascii() and b"\\u" not in data:
        return len(data)
    try:
        return weight(msgspec.json.encode(msgspec.json.decode(data)).decode())
    except JSON_ERRORS:
        return len(data)


def estimate_text(text: str) -> int:
    return weight(text) // WEIGHT_OF_TOKEN
