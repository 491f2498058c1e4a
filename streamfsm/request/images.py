"""What an image is, by its first bytes. Anthropic refuses a wrong label, and a client resends it for ever."""

# The start of each format's signature, in base64.
_TYPES = {"iVBORw0KGg": "image/png", "/9j/": "image/jpeg", "_9j_": "image/jpeg", "R0lGOD": "image/gif"}
_LONGEST_HEADER = 200


def image_type(base64: str) -> str | None:
    if base64.startswith("UklGR") and base64[12:16] == "RUJQ":  # RIFF, a length, WEBP
        return "image/webp"
    return _TYPES.get(base64[:4]) or _TYPES.get(base64[:6]) or _TYPES.get(base64[:10])


def relabelled(url: str) -> str:
    """A `data:` URL with the type of the image in it. Any other URL comes back as it is."""
    header, found, start = url[:_LONGEST_HEADER].partition(";base64,")
    mime = image_type(start) if found and header.startswith("data:") else None
    return url if mime is None or header == f"data:{mime}" else f"data:{mime}{url[len(header) :]}"
