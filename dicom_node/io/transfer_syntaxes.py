"""The transfer syntaxes whose pixels can be decoded."""

from pydicom import uid

TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
"""Lossless ones first."""
PROGRESSIVE_JPEG_SYNTAXES = (uid.UID("1.2.840.10008.1.2.4.53"), uid.UID("1.2.840.10008.1.2.4.55"))
"""Retired, but img2dcm writes them. A C-GET has no presentation contexts to spare for them."""
DECODED_SYNTAXES = (*TRANSFER_SYNTAXES, *PROGRESSIVE_JPEG_SYNTAXES)
