"""SigLIP's weights and tokenizer, from the Hugging Face Hub. Requires the `text` extra."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from flamejax.errors import InputError
from flamejax.files.arrays import restore_tree
from flamejax.files.hub import HubFile, download_hub_file
from flamejax.networks.siglip import SigLIP, SigLIPConfig, init_siglip

_WEIGHTS_FILE = HubFile(
    "google/siglip-base-patch16-224",
    "model.safetensors",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
)
_TOKENIZER_FILE = _WEIGHTS_FILE._replace(filename="tokenizer.json")
_EOS_TOKEN = 1  # Also the padding token.
_MAX_CHARACTERS = 1000
_RENAMES = {
    r"encoder\.layers\.": "encoder.layer",
    r"embeddings\.position_embedding\.weight": "encoder.positions",
    r"embeddings\.token_embedding\.weight": "tokens.embedding",
    r"embeddings\.patch_embedding": "patches",
    r"final_layer_norm|post_layernorm": "encoder.norm",
    r"(?<=vision_model\.)head\.": "",
}


def tokenize(texts: Sequence[str]) -> np.ndarray:
    """Return padded token IDs `(len(texts), length)` for `embed_texts`."""
    if not importlib.util.find_spec("tokenizers"):
        raise InputError("Text prompts require the extra [text]: pip install tokenizers.")
    length = SigLIPConfig.length
    length_error = InputError(
        f"The prompt exceeds {length - 1} tokens, about 40 words. Shorten it."
    )
    for text in texts:
        if len(text) > _MAX_CHARACTERS:
            raise length_error
        if not any(map(str.isalnum, text)):
            raise InputError(f'The prompt {text!r} has no words. Pass one such as "red hair".')
    tokenizers = importlib.import_module("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(download_hub_file(_TOKENIZER_FILE)))
    if hasattr(tokenizer, "compile"):  # Added in tokenizers 1.0, which transformers still excludes.
        tokenizer = tokenizer.compile()
    tokens = [tokenizer.encode(text).ids for text in texts]
    if max(map(len, tokens)) > length:
        raise length_error
    return np.array([[*ids, *[_EOS_TOKEN] * (length - len(ids))] for ids in tokens], np.int32)


def load_siglip() -> SigLIP:
    """Load the published weights. The first call downloads 813 MB."""
    path = download_hub_file(_WEIGHTS_FILE)
    return port_siglip(safetensors.numpy.load_file(path), SigLIPConfig(), path)


def port_siglip(tensors: Mapping[str, np.ndarray], config: SigLIPConfig, source: Path) -> SigLIP:
    """Convert the image and text encoders from `tensors` in the `transformers` layout."""
    arrays = {}
    for name, tensor in tensors.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        module, _, leaf = name.rpartition(".")
        if leaf.startswith("in_proj_"):  # One attention layer has a fused QKV projection.
            kind = "bias" if leaf.endswith("bias") else "kernel"
            for letter, projection in zip("qkv", np.split(tensor, 3), strict=True):
                arrays[f"{module}.{letter}_proj.{kind}"] = projection.T
        elif leaf == "weight" and tensor.ndim == 1:
            arrays[f"{module}.scale"] = tensor
        elif leaf == "weight":
            channels_last = np.moveaxis(tensor, 1, -1)
            arrays[f"{module}.kernel"] = channels_last.reshape(len(tensor), -1).T
        elif module:  # Skip the top-level scale and bias of the training loss.
            arrays[name] = tensor
    target = jax.eval_shape(lambda: init_siglip(jax.random.key(0), config))
    return target.replace(params=restore_tree(arrays, target.params, source))
