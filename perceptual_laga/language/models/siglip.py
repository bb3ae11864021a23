"""SigLIP 2, straight from its checkpoint. Importing transformers' networks takes longer than all of a query."""

from functools import cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from perceptual_laga.language.models.attention import attend
from perceptual_laga.language.models.encoder import Encoder
from perceptual_laga.language.models.files import ModelFiles
from perceptual_laga.language.models.layers import Layer
from perceptual_laga.language.models.tokenizer import TextTokenizer

TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
# A config.json leaves out whatever has its default value.
DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-6}
DEFAULT_SIZE = 224

Tokens = Float[Tensor, "n tokens channels"]


class Siglip(Encoder):
    def __init__(self, files: ModelFiles, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(files.weights("model.safetensors"), config, device)
        self._expect("text_model.head.bias", "SigLIP")
        self.size = config.get("vision_config", {}).get("image_size", DEFAULT_SIZE)
        self.dim = len(self._tensors["text_model.head.bias"])
        # The embedding is read at the last position, so the padding must be as long as it was in training.
        length = len(self._tensors["text_model.embeddings.position_embedding.weight"])
        self._tokenizer = TextTokenizer(files.find("tokenizer.json"), length)

    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        return self._tokenizer(text)

    @cached_property
    def _text_tower(self) -> Layer:
        """All but the token table, which is most of the weights, and of which a text needs a few rows."""
        tensors = {key: value for key, value in self._under("text_model.").items() if "token_embedding" not in key}
        return Layer.of(tensors, self.device, self.dtype)

    def _embed_tokens(self, tokens: Int[Tensor, "n length"]) -> Float[Tensor, "n dim"]:
        tower, (heads, eps) = self._text_tower, self._shape("text_config")
        x = self._tensors[TOKEN_TABLE][tokens.cpu()].to(self.device, self.dtype)
        x = x + (tower / "embeddings.position_embedding").weight
        *layers, last = (tower / "encoder.layers").numbered()
        for layer in layers:
            x = _block(layer, x, heads, eps)
        x = _block(last, x, heads, eps, needed=slice(-1, None))
        return (tower / "head").linear((tower / "final_layer_norm").norm(x[:, 0], eps))

    @cached_property
    def _image_tower(self) -> Layer:
        return Layer.of(self._under("vision_model."), self.device, self.dtype)

    def _embed_crops(self, crops: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "n dim"]:
        tower, (heads, eps) = self._image_tower, self._shape("vision_config")
        patches = tower / "embeddings.patch_embedding"
        side = patches.weight.shape[-1]
        pixels = (2 * crops - 1).to(self.dtype).unfold(2, side, side).unfold(3, side, side)
        x = patches.linear(pixels.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        x += (tower / "embeddings.position_embedding").weight
        for layer in (tower / "encoder.layers").numbered():
            x = _block(layer, x, heads, eps)
        return _pooled(tower, (tower / "post_layernorm").norm(x, eps), heads, eps)

    def _shape(self, tower: Literal["text_config", "vision_config"]) -> tuple[int, float]:
        """What the weights do not tell: the number of heads, and the norms' epsilon."""
        config = DEFAULTS | self._config.get(tower, {})
        return config["num_attention_heads"], config["layer_norm_eps"]


def _block(layer: Layer, x: Tokens, heads: int, eps: float, needed: slice = slice(None)) -> Tokens:
    """A transformer layer's output for the `needed` tokens."""
    normed = (layer / "layer_norm1").norm(x, eps)
    x = (layer / "self_attn").attention(normed[:, needed], normed, normed, heads).add_(x[:, needed])
    return _perceptron(layer / "mlp", (layer / "layer_norm2").norm(x, eps)).add_(x)


def _pooled(tower: Layer, x: Tokens, heads: int, eps: float) -> Float[Tensor, "n channels"]:
    """One learnt token attends to all the patches."""
    weights, biases = (tower.tensors[f"head.attention.in_proj_{name}"].chunk(3) for name in ("weight", "bias"))
    q, k, v = map(F.linear, (tower.tensors["head.probe"].expand(len(x), 1, -1), x, x), weights, biases)
    x = (tower / "head.attention.out_proj").linear(attend(q, k, v, heads))[:, 0]
    return x + _perceptron(tower / "head.mlp", (tower / "head.layernorm").norm(x, eps))


def _perceptron(layer: Layer, x: Float[Tensor, "*n channels"]) -> Float[Tensor, "*n channels"]:
    return (layer / "fc2").linear((layer / "fc1").linear(x, gelu="tanh"))
