"""SigLIP 2. The image tower is that of transformers; the text tower runs straight from the checkpoint.

Importing any of transformers' networks takes longer than all the rest of a query.
"""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from jaxtyping import Float, Int
from tokenizers import Tokenizer
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.encoder import Encoder
from perceptual_laga.language.models.files import ModelFiles, damaged
from perceptual_laga.language.models.layers import Layer

TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
# A config.json leaves out whatever has its default value.
TEXT_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-6}
DEFAULT_SIZE = 224


class Siglip(Encoder):
    def __init__(self, files: ModelFiles, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(files.weights("model.safetensors"), config, device)
        self._expect("text_model.head.bias", "SigLIP")
        self.size = config.get("vision_config", {}).get("image_size", DEFAULT_SIZE)
        self.dim = len(self._tensors["text_model.head.bias"])
        self._tokenizer = self._read_tokenizer(files)

    def _read_tokenizer(self, files: ModelFiles) -> Tokenizer:
        path = files.find("tokenizer.json")
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing more specific.
            raise damaged(path) from error
        if tokenizer.token_to_id("<eos>") is None:
            raise InputError(f"The model {files.name} does not have SigLIP 2's tokenizer. Choose a siglip2 model.")
        # The embedding is read at the last position, so the padding must be as long as it was in training.
        length = len(self._tensors["text_model.embeddings.position_embedding.weight"])
        tokenizer.enable_padding(length=length)
        tokenizer.enable_truncation(length)
        tokenizer.encode_special_tokens = True  # A user's "<eos>" is text.
        return tokenizer

    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        encoding = self._tokenizer.encode(text)
        return encoding.ids, bool(encoding.overflowing)

    @cached_property
    def _text_tower(self) -> Layer:
        """All but the token table, which is most of the weights, and of which a text needs a few rows."""
        tensors = {key: value for key, value in self._under("text_model.").items() if "token_embedding" not in key}
        return Layer.of(tensors, self.device, self.dtype)

    def _embed_tokens(self, tokens: Int[Tensor, "n length"]) -> Float[Tensor, "n dim"]:
        tower, config = self._text_tower, TEXT_DEFAULTS | self._config.get("text_config", {})
        heads, eps = config["num_attention_heads"], config["layer_norm_eps"]
        x = self._tensors[TOKEN_TABLE][tokens.cpu()].to(self.device, self.dtype)
        x = x + (tower / "embeddings.position_embedding").weight
        layers = (tower / "encoder.layers").numbered()
        for layer in layers:
            needed = slice(-1, None) if layer is layers[-1] else slice(None)
            normed = (layer / "layer_norm1").norm(x, eps)
            x = x[:, needed] + (layer / "self_attn").attention(normed[:, needed], normed, normed, heads)
            hidden = (layer / "mlp.fc1").linear((layer / "layer_norm2").norm(x, eps))
            x = x + (layer / "mlp.fc2").linear(F.gelu(hidden, approximate="tanh"))
        return (tower / "head").linear((tower / "final_layer_norm").norm(x[:, -1], eps))

    @cached_property
    def _image_tower(self) -> "transformers.SiglipVisionModel":
        from perceptual_laga.language.models.attention import attention_options

        attention = attention_options(self.device, self.dtype)
        config = transformers.SiglipVisionConfig(**self._config.get("vision_config", {}) | attention)
        if self.dtype == torch.bfloat16:  # The two GELUs then differ by less than rounding, and this one is faster.
            config.hidden_act = "gelu"
        tower = self._build(lambda: transformers.SiglipVisionModel(config), self._under("vision_model."))
        # The one buffer that checkpoints do not hold.
        tower.embeddings.position_ids = torch.arange(tower.embeddings.num_positions, device=self.device)[None]
        return tower

    def _embed_crops(self, crops: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "n dim"]:
        return self._image_tower((2 * crops - 1).to(self.dtype)).pooler_output
