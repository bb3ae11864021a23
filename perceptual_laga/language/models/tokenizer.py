"""SigLIP 2's byte-pair tokenizer, cut down to each text. Building all 256,000 tokens takes half of a cold query."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer

from perceptual_laga import storage
from perceptual_laga.errors import InputError, reading
from perceptual_laga.language.models.files import identity_of, read_config

_CACHE = storage.Format("tokenizer", 1)


class TextTokenizer:
    """Gives the ids that the whole tokenizer would, since a merge only ever makes a piece of the text."""

    def __init__(self, path: Path, length: int) -> None:
        with reading(path, "Delete it and download the model again."):
            stored = storage.cached(_CACHE, identity_of(path), lambda: _tables(path))
            self._length, self._config, self._merges = length, json.loads(stored["config"]), stored["merges"]
            self._tokens: list[str] = json.loads(stored["tokens"])
            self._ids = {token: id for id, token in enumerate(self._tokens)}
            self._longest = max(map(len, self._tokens))
            # These stand for something other than their own spelling.
            self._always = {token["content"] for token in self._config["added_tokens"]}
            self._always |= {f"<0x{byte:02X}>" for byte in range(256)}
            self._normalizer = self._with(set()).normalizer

    def __call__(self, text: str) -> tuple[list[int], bool]:
        """Its ids, padded or cut to the length, and whether they were cut."""
        spelt = self._normalizer.normalize_str(text) if self._normalizer else text
        pieces = {spelt[start : start + size + 1] for start in range(len(spelt)) for size in range(self._longest)}
        encoding = self._with(pieces).encode(text)
        return encoding.ids, bool(encoding.overflowing)

    def _with(self, pieces: set[str]) -> Tokenizer:
        vocabulary = {token: self._ids[token] for token in pieces | self._always if token in self._ids}
        known = torch.zeros(len(self._tokens), dtype=torch.bool)
        known[list(vocabulary.values())] = True
        merges = self._merges[:, known.index_select(0, self._merges[2])]
        pairs = [[self._tokens[id] for id in pair] for pair in merges[:2, known[merges].all(dim=0)].T.tolist()]
        model = self._config["model"] | {"vocab": vocabulary, "merges": pairs}
        tokenizer = Tokenizer.from_str(json.dumps(self._config | {"model": model}))
        tokenizer.enable_padding(length=self._length)
        tokenizer.enable_truncation(self._length)
        tokenizer.encode_special_tokens = True  # A user's "<eos>" is text.
        return tokenizer


def _tables(path: Path) -> storage.Payload:
    """The tokens by id; a column for each merge, of its two ids and its result's; and the rest of the file."""
    config = read_config(path)
    if config["model"]["type"] != "BPE" or "<eos>" not in config["model"]["vocab"]:
        raise InputError(f"{path} is not SigLIP 2's tokenizer. Choose a siglip2 model.")
    ids, merges = config["model"].pop("vocab"), config["model"].pop("merges")
    by_id = {id: token for token, id in ids.items()}
    tokens = json.dumps([by_id[id] for id in range(len(by_id))], ensure_ascii=False)
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)  # The format allows both.
    table = torch.tensor([id for a, b in pairs for id in (ids[a], ids[b], ids[a + b])], dtype=torch.int32)
    return {"config": json.dumps(config), "tokens": tokens, "merges": table.view(-1, 3).T.contiguous()}
