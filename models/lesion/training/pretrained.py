"""The pretrained encoder from which a new lesion model starts."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file

from models.errors import DermnodeError
from models.lesion.training.network import Encoder

ENCODER_CREDIT = "DINOv2 ViT-S/14 (facebook/dinov2-small, Oquab et al. 2023, Apache-2.0)"
_REPOSITORY = "facebook/dinov2-small"
_FILE_NAME = "model.safetensors"


def download_encoder() -> Path:
    """Return the path of the encoder's weights in the Hugging Face cache, downloading them once."""
    try:
        return Path(hf_hub_download(_REPOSITORY, _FILE_NAME))
    except (OSError, EntryNotFoundError) as error:
        raise DermnodeError(
            f"{_FILE_NAME} of {_REPOSITORY} could not be downloaded from Hugging Face; "
            "give the path of a copy, or fine-tune an existing bundle"
        ) from error


def load_encoder(encoder: Encoder, path: Path) -> None:
    """Load the safetensors file at `path`. Raises DermnodeError if it holds another model."""
    try:
        encoder.load_pretrained(load_file(path))
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise DermnodeError(f"{path} is not a readable {_FILE_NAME} of {_REPOSITORY}") from error
