"""CLIP in open_clip's format, which is that of LaGa's own model."""

from functools import cached_property

import torch
from jaxtyping import Float, Int
from open_clip import CLIP, OPENAI_DATASET_MEAN, OPENAI_DATASET_STD, SimpleTokenizer
from open_clip.model import CLIPTextCfg, CLIPVisionCfg
from torch import Tensor, nn

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.encoder import Encoder
from perceptual_laga.language.models.files import ModelFiles, damaged, read_config
from perceptual_laga.language.models.layers import standardized


class Clip(Encoder):
    def __init__(self, files: ModelFiles, device: torch.device) -> None:
        path = files.find("open_clip_config.json")
        config = read_config(path)
        try:
            self._model = config["model_cfg"]
            vision, text = CLIPVisionCfg(**self._model["vision_cfg"]), CLIPTextCfg(**self._model["text_cfg"])
        except (KeyError, TypeError) as error:
            raise damaged(path) from error
        if vision.timm_model_name or text.hf_model_name or text.hf_tokenizer_name or self._model.get("custom_text"):
            raise InputError(
                f"The model {files.name} has a tower or a tokenizer from outside open_clip. "
                "Choose a plain CLIP such as laion/CLIP-ViT-B-16-laion2B-s34B-b88K."
            )
        super().__init__(files.weights("open_clip_model.safetensors", "open_clip_pytorch_model.bin"), config, device)
        self._expect("token_embedding.weight", "CLIP")
        self.size, self.dim = vision.image_size, self._model["embed_dim"]
        self._tokenizer = SimpleTokenizer(context_length=text.context_length, **text.tokenizer_kwargs or {})

    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        tokens = self._tokenizer(text)[0].tolist()
        return tokens, len(self._tokenizer.encode(text)) + 2 > len(tokens)  # Two tokens mark the start and the end.

    def _without_image_tower(self) -> nn.Module:
        model = CLIP(**self._model)
        del model.visual
        return model

    @cached_property
    def _text_tower(self) -> CLIP:
        tensors = {key: value for key, value in self._tensors.items() if not key.startswith("visual.")}
        tower = self._build(self._without_image_tower, tensors)
        if tower.attn_mask is not None:  # The one buffer that checkpoints do not hold.
            tower.attn_mask = nn.Transformer.generate_square_subsequent_mask(tower.context_length, self.device)
        return tower

    def _embed_tokens(self, tokens: Int[Tensor, "n length"]) -> Float[Tensor, "n dim"]:
        return self._text_tower.encode_text(tokens)

    @cached_property
    def _image_tower(self) -> nn.Module:
        return self._build(lambda: CLIP(**self._model).visual, self._under("visual."))

    def _embed_crops(self, crops: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "n dim"]:
        stated = self._config.get("preprocess_cfg", {})
        mean, std = stated.get("mean", OPENAI_DATASET_MEAN), stated.get("std", OPENAI_DATASET_STD)
        return self._image_tower(standardized(crops, mean, std).to(self.dtype))
