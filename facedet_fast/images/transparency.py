"""What shows of a picture that is partly transparent."""

from PIL import Image

_NEARLY_WHITE = 224


def as_rgba(picture: Image.Image) -> Image.Image:
    """Return a picture with any kind of transparency in mode RGBA. It may be `picture` itself."""
    if picture.mode == "La":
        picture = picture.convert("LA")
    return picture if picture.mode == "RGBA" else picture.convert("RGBA")


def flattened(picture: Image.Image) -> Image.Image:
    """Return a picture with transparency as it looks on a white page, in RGB or opaque RGBA.

    One that would vanish there, such as a drawing in white, is put on black.
    """
    picture = as_rgba(picture)
    alpha = picture.getchannel("A")
    least_opaque, most_opaque = alpha.getextrema()
    if least_opaque == 255:
        return picture
    page = Image.new("RGB", picture.size, "white")
    page.paste(picture, mask=alpha)
    darkest = min(low for low, _ in page.getextrema())  # type: ignore[misc]
    if most_opaque and darkest >= _NEARLY_WHITE:
        page = Image.new("RGB", picture.size, "black")
        page.paste(picture, mask=alpha)
    return page
