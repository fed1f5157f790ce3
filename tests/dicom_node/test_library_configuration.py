"""The library settings apply whichever comes first, the import or the configuration."""

import subprocess
import sys

import pytest

CONFIGURE = """
from dicom_node.library_configuration import configure_dicom_libraries
configure_dicom_libraries()
"""
IMPORT = "import PIL.Image, pydicom, pynetdicom\n"
CHECK_NOT_LOADED = "import sys; assert not {'PIL', 'pydicom', 'numpy'} & set(sys.modules)\n"
CHECK_CONFIGURED = """
import logging
assert PIL.Image.MAX_IMAGE_PIXELS is None
assert pydicom.config.settings.reading_validation_mode == pydicom.config.IGNORE
assert pynetdicom._config.VALIDATORS["UI"]("1" * 69)[0]
assert not pynetdicom._config.LOG_REQUEST_IDENTIFIERS
assert not logging.getLogger("pynetdicom").isEnabledFor(logging.CRITICAL)
"""


@pytest.mark.parametrize(
    "script", [CONFIGURE + CHECK_NOT_LOADED + IMPORT, IMPORT + CONFIGURE], ids=["before", "after"]
)
def test_configure_dicom_libraries_before_or_after_import_applies_settings(script):
    subprocess.run([sys.executable, "-c", script + CHECK_CONFIGURED], check=True)
