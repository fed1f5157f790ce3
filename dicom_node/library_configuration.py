"""Process-wide settings of the DICOM and image libraries. Imports none of them."""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from dicom_node.net._pynetdicom import configuration as pynetdicom_configuration


def configure_dicom_libraries() -> None:
    """Configure pydicom, pynetdicom, Pillow and tifffile. Call it at the start of each process.

    A library that is not loaded yet is configured when it is imported, so that commands which need
    none of them start quickly.
    """
    # These messages quote attribute values, queries or file names, which can identify a patient.
    for module_name in ("pydicom", "PIL.TiffImagePlugin"):
        warnings.filterwarnings("ignore", module=module_name)
    for logger_name in ("pynetdicom", "tifffile"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)
    for module_name, configure in _CONFIGURERS.items():
        if module_name in sys.modules:
            configure(sys.modules[module_name])
    if _ConfiguringFinder not in sys.meta_path:
        sys.meta_path.insert(0, _ConfiguringFinder)


def _disable_value_validation(config: Any) -> None:
    config.settings.reading_validation_mode = config.IGNORE


def _disable_size_guard(image_module: Any) -> None:
    image_module.MAX_IMAGE_PIXELS = None  # it would reject a mosaic; io.limits replaces it


_CONFIGURERS: dict[str, Callable[[Any], None]] = {
    "pydicom.config": _disable_value_validation,
    "PIL.Image": _disable_size_guard,
    pynetdicom_configuration.MODULE_NAME: pynetdicom_configuration.configure_pynetdicom,
}


class _ConfiguringFinder:
    """An import hook that passes each module of `_CONFIGURERS` to its function once loaded."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _CONFIGURERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_configure(module: ModuleType) -> None:
                execute(module)
                _CONFIGURERS[name](module)

            spec.loader.exec_module = execute_and_configure  # type: ignore[method-assign]
        return spec
