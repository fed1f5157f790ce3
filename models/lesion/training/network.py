"""The lesion network: a DINOv2 vision transformer with a small convolutional decoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.lesion.inference import INPUT_SIZE_PX

_PATCH_SIZE_PX = 14
_GRID_SIZE = INPUT_SIZE_PX // _PATCH_SIZE_PX
_WIDTH = 384
_HEAD_COUNT = 6
_FEATURE_LEVEL_COUNT = 4
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class TransformerBlock(nn.Module):
    """A pre-norm block with layer scale and stochastic depth."""

    def __init__(self, drop_probability: float) -> None:
        super().__init__()
        self.drop_probability = drop_probability
        self.norm1 = nn.LayerNorm(_WIDTH, eps=1e-6)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.projection = nn.Linear(_WIDTH, _WIDTH)
        self.scale1 = nn.Parameter(torch.ones(_WIDTH))
        self.norm2 = nn.LayerNorm(_WIDTH, eps=1e-6)
        self.fc1 = nn.Linear(_WIDTH, 4 * _WIDTH)
        self.fc2 = nn.Linear(4 * _WIDTH, _WIDTH)
        self.scale2 = nn.Parameter(torch.ones(_WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform tokens of shape (batch, token count, width)."""
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3 * _HEAD_COUNT, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        if tokens.is_cuda:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:
            # On a CPU the fused operator is slower, both in training and once exported.
            scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
            attended = scores.softmax(-1) @ value
        attended = self.projection(attended.transpose(1, 2).flatten(2))
        tokens = self._add_residual(tokens, attended, self.scale1)
        hidden = functional.gelu(self.fc1(self.norm2(tokens)))
        return self._add_residual(tokens, self.fc2(hidden), self.scale2)

    def _add_residual(self, tokens: Tensor, residual: Tensor, scale: Tensor) -> Tensor:
        if not self.training:
            return tokens + residual * scale
        keep_probability = 1 - self.drop_probability
        kept = tokens.new_empty(len(tokens), 1, 1).bernoulli_(keep_probability)
        return torch.addcmul(tokens, residual, scale * kept / keep_probability)


class Encoder(nn.Module):
    """The first `block_count` blocks of DINOv2 ViT-S/14, at a fixed input size."""

    def __init__(self, block_count: int, drop_path_rate: float) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(3, _WIDTH, _PATCH_SIZE_PX, _PATCH_SIZE_PX)
        self.class_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.position_embedding = nn.Parameter(torch.zeros(1, _GRID_SIZE**2, _WIDTH))
        self.blocks = nn.ModuleList(
            TransformerBlock(drop_path_rate * (index + 1) / block_count)
            for index in range(block_count)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the patch tokens of four depths, concatenated: (batch, patches, 4 * width)."""
        patches = self.patch_embedding(images).flatten(2).transpose(1, 2) + self.position_embedding
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), patches], dim=1)
        outputs = []
        for block in self.blocks:
            tokens = block(tokens)
            outputs.append(tokens)
        levels = [
            outputs[(len(outputs) * level - 1) // _FEATURE_LEVEL_COUNT][:, 1:]
            for level in range(1, _FEATURE_LEVEL_COUNT + 1)
        ]
        return torch.cat([functional.layer_norm(level, (_WIDTH,)) for level in levels], dim=2)

    def load_pretrained(self, weights: Mapping[str, Tensor]) -> None:
        """Load the tensors of facebook/dinov2-small, by their names in `model.safetensors`."""
        positions = weights["embeddings.position_embeddings"]
        side = round((positions.shape[1] - 1) ** 0.5)
        grid = positions[:, 1:].transpose(1, 2).unflatten(2, (side, side))
        grid = functional.interpolate(grid, (_GRID_SIZE, _GRID_SIZE), mode="bicubic")
        state = {
            "class_token": weights["embeddings.cls_token"] + positions[:, :1],
            "position_embedding": grid.flatten(2).transpose(1, 2),
            "patch_embedding.weight": weights["embeddings.patch_embeddings.projection.weight"],
            "patch_embedding.bias": weights["embeddings.patch_embeddings.projection.bias"],
        }
        layer_names = {
            "norm1": ["norm1"],
            "qkv": [f"attention.attention.{name}" for name in ("query", "key", "value")],
            "projection": ["attention.output.dense"],
            "norm2": ["norm2"],
            "fc1": ["mlp.fc1"],
            "fc2": ["mlp.fc2"],
        }
        for index in range(len(self.blocks)):
            source, target = f"encoder.layer.{index}", f"blocks.{index}"
            for number in (1, 2):
                state[f"{target}.scale{number}"] = weights[f"{source}.layer_scale{number}.lambda1"]
            for layer, source_layers in layer_names.items():
                for parameter in ("weight", "bias"):
                    state[f"{target}.{layer}.{parameter}"] = torch.cat(
                        [weights[f"{source}.{name}.{parameter}"] for name in source_layers]
                    )
        self.load_state_dict(state)


class LesionNetwork(nn.Module):
    """Maps RGB in [0, 1] of shape (batch, 3, 224, 224) to logits of shape (batch, 1, 112, 112)."""

    def __init__(self, block_count: int, drop_path_rate: float = 0) -> None:
        super().__init__()
        self.encoder = Encoder(block_count, drop_path_rate)
        self.token_projection = nn.Linear(_FEATURE_LEVEL_COUNT * _WIDTH, 128)
        self.coarse_decoder = nn.Sequential(
            _build_convolution(128, 128), nn.Conv2d(128, 4 * 32, 1), nn.PixelShuffle(2)
        )
        self.detail_stem = nn.Sequential(
            _build_convolution(3, 16, stride=2), _build_convolution(16, 16, stride=2)
        )
        self.fine_decoder = nn.Sequential(
            _build_convolution(32 + 16, 32), _build_convolution(32, 32), nn.Conv2d(32, 1, 1)
        )
        self.mean = nn.Buffer(torch.tensor(_IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.std = nn.Buffer(torch.tensor(_IMAGENET_STD).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the log-odds that each output pixel is lesion."""
        images = (images - self.mean) / self.std
        tokens = self.token_projection(self.encoder(images))
        coarse = self.coarse_decoder(tokens.transpose(1, 2).unflatten(2, (_GRID_SIZE, _GRID_SIZE)))
        detail = self.detail_stem(images)
        coarse = functional.interpolate(coarse, detail.shape[2:], mode="bilinear")
        logits = self.fine_decoder(torch.cat([coarse.to(detail.dtype), detail], dim=1))
        return functional.interpolate(logits.float(), scale_factor=2, mode="bilinear")


def _build_convolution(input_channels: int, output_channels: int, stride: int = 1) -> nn.Module:
    # An even kernel keeps a strided output centred on its input, so that flips do not shift it.
    kernel_size = 3 if stride == 1 else 4
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding=1, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(),
    )
