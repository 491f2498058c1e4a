"""Refusals whose cure is certain: a token cap that does not fit, and an image for a text-only model."""

import re

from streamfsm.core.failure import Failure
from streamfsm.profiles import Profile
from streamfsm.request.size import least_room, room_to_answer

_N = r"(\d{1,9})\b"
_CAP = r"max_?(?:new_|completion_|output_?)?tokens"
_LARGEST_CAP = (
    rf"supports at most {_N} completion tokens",
    rf"{_CAP}: \d+ > {_N}, which is the maximum",
    rf"range of {_CAP} (?:is|should be) \[1, ?{_N}",
    rf"{_CAP} must be (?:less than or equal to|at most|<=) {_N}(?!\. given)",
)
_WINDOW = (
    rf"context (?:length|window|size)(?: is| of| is only)? \(?{_N}",
    rf"max_model_len=(?:max_total_tokens=)?{_N}",
    rf"context limit: \d+ \+ \d+ > {_N}",
    rf"\+ {_CAP} must be <= {_N}",
)
_PROMPT = (
    rf"\b{_N} (?:tokens )?(?:in|from) (?:the|your) (?:messages|prompt|input)(?!, \d+ in the functions)",
    rf"(?:has|passed|contains|given:) {_N} inputs? tokens",
    rf"context limit: {_N} \+",
)
_TOTAL = (rf"requested (?:about |a total of )?{_N} tokens",)
_IMAGE = r"(?:image|vision|multi.?modal)"
_NO_IMAGES = re.compile(
    rf"(?:not|n't) (?:support|accept) {_IMAGE}(?!\w* (?:type|format|url))|not an? {_IMAGE} model"
    rf"|{_IMAGE}\w*(?: (?:input|content|part)s?)? (?:is|are) (?:not|only) (?:supported|enabled)"
    rf"|no endpoints found that support image|unknown variant image_url|missing data required for image"
    rf"|at most 0 image|content must be a string|text.only model|only supports? text"
)
_REFUSALS = (400, 404, 413, 415, 422, 500)  # llama.cpp and Ollama refuse an image with 500


def cure(
    failure: Failure, profile: Profile, cap: int | None, prompt: int, has_images: bool
) -> Profile | None:
    """The profile under which the same request will be accepted. `prompt` is an estimate, in tokens."""
    if failure.status not in _REFUSALS:
        return None
    said = _plain_words(failure)
    if has_images and profile.images and _NO_IMAGES.search(said):
        return profile.updated({"images": False})
    if cap is not None and (fitting := _fitting_cap(said, cap, prompt)) and fitting < cap:
        return profile.updated({"max_output_tokens": fitting})
    return None


def window_that_fits(failure: Failure, estimate: int) -> int:
    """After an overflow, the window in our estimated tokens. An error with no figures halves the prompt."""
    said = _plain_words(failure)
    window, prompt = _number(_WINDOW, said), _number((*_PROMPT, *_TOTAL), said)
    return max(estimate * window // prompt - 1 if window and prompt and window < prompt else estimate // 2, 1)


def _plain_words(failure: Failure) -> str:
    return re.sub(r"[`'\"](?!t )|(?<=\d),(?=\d{3}\b)", "", failure.message.lower())


def _fitting_cap(said: str, cap: int, estimate: int) -> int | None:
    """None if the prompt itself is what does not fit, since then the client must compact."""
    window = _number(_WINDOW, said)
    if window is None:
        return _number(_LARGEST_CAP, said)
    prompt, total = _number(_PROMPT, said), _number(_TOTAL, said)
    if prompt is None and total is not None and total > cap:
        prompt = total - cap
    if prompt is not None:
        return window - prompt if window - prompt >= least_room(window) else None
    # With no count, only an error that names the cap shows that the cap is at fault.
    room = room_to_answer(window, estimate)
    return room if room > least_room(window) and re.search(rf"\b{cap}\b", said) else None


def _number(patterns: tuple[str, ...], said: str) -> int | None:
    return next((int(match[1]) for pattern in patterns if (match := re.search(pattern, said))), None)
