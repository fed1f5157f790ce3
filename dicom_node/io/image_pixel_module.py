"""The Image Pixel module (PS3.3 C.7.6.3) of the images that dermnode writes."""


def build_image_pixel_module(
    shape: tuple[int, ...], photometric: str, bits_stored: int
) -> dict[str, object]:
    """Return the attributes of unsigned, interleaved samples, by keyword.

    `shape` begins with (rows, columns).
    """
    is_colour = photometric != "MONOCHROME2"
    return {
        "Rows": shape[0],
        "Columns": shape[1],
        "PhotometricInterpretation": photometric,
        "SamplesPerPixel": 3 if is_colour else 1,
        "BitsAllocated": 8 if bits_stored <= 8 else 16,
        "BitsStored": bits_stored,
        "HighBit": bits_stored - 1,
        "PixelRepresentation": 0,
        **({"PlanarConfiguration": 0} if is_colour else {}),
    }
