"""The interface of models that put crops and text in one space."""

import logging
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from perceptual_laga.language.models.pretrained import Pretrained
from perceptual_laga.slices import batches

logger = logging.getLogger(__name__)


class Encoder(Pretrained, ABC):
    """Embeddings are float32, of unit length and on the encoder's device. Each tower loads when it is first used."""

    size: int
    """The side of a crop, in pixels."""
    dim: int
    """The length of an embedding."""

    def images(self, crops: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "n dim"]:
        """Embeds RGB crops with values from 0 to 1."""
        return self._in_batches(self._embed_crops, crops, cpu_batch=8)

    def texts(self, texts: list[str]) -> Float[Tensor, "n dim"]:
        """Embeds texts, whatever their case. One that is too long for the model is cut, with a logged warning."""
        rows = []
        for text in texts:
            tokens, cut = self._tokenize(" ".join(unicodedata.normalize("NFC", text.lower()).split()))
            if cut:
                logger.warning("The text %r... is too long: only its first %d tokens are read.", text[:40], len(tokens))
            rows.append(tokens)
        return self._in_batches(self._embed_tokens, torch.tensor(rows), cpu_batch=24)

    @torch.no_grad()
    def _in_batches(self, embed: Callable[[Tensor], Tensor], inputs: Tensor, cpu_batch: int) -> Float[Tensor, "n dim"]:
        embeddings = torch.empty(len(inputs), self.dim, dtype=torch.float32, device=self.device)
        for batch in batches(len(inputs), cpu_batch if self.device.type == "cpu" else 64):
            embeddings[batch] = embed(inputs[batch].to(self.device))
        return F.normalize(embeddings, dim=-1)

    @abstractmethod
    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        """Tokens, padded or cut to the model's length, and whether they were cut."""

    @abstractmethod
    def _embed_tokens(self, tokens: Int[Tensor, "n length"]) -> Float[Tensor, "n dim"]: ...

    @abstractmethod
    def _embed_crops(self, crops: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "n dim"]: ...
