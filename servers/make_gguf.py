"""Downloads a SmolLM model, and writes the GGUF file that llama.cpp and Ollama read.

It runs in an environment of its own, with `gguf`, `huggingface_hub`, `safetensors` and `ml_dtypes`.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import gguf
import ml_dtypes  # noqa: F401  # teaches numpy the bfloat16 that the weights are in
from huggingface_hub import hf_hub_download
from safetensors import safe_open

Q4_0 = gguf.GGMLQuantizationType.Q4_0
Q8_0 = gguf.GGMLQuantizationType.Q8_0


class Recipe(NamedTuple):
    weight_files: list[str]
    pre_tokenizer: str
    quantization: gguf.GGMLQuantizationType
    file_type: gguf.LlamaFileType


# By the `model_type` of config.json, which is also llama.cpp's name for the architecture.
RECIPES = {
    "llama": Recipe(["model.safetensors"], "smollm", Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
    "smollm3": Recipe(
        ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
        "smaug-bpe",
        Q4_0,
        gguf.LlamaFileType.MOSTLY_Q4_0,
    ),
}


def read_json(repository, name):
    return json.loads(Path(hf_hub_download(repository, name)).read_text(encoding="utf-8"))


def describe_network(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer, repository, config):
    tokenizer = read_json(repository, "tokenizer.json")
    tokens = {
        number: (text, gguf.TokenType.NORMAL)
        for text, number in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        # A server hides control tokens, and has to see `<think>` and `<tool_call>`.
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(tokens[number] for number in range(len(tokens))), strict=True)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := read_json(repository, "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def interleave_halves(weights, heads):
    """Reorder each head's rows from Hugging Face's rotary layout to llama.cpp's."""
    by_half = weights.reshape(heads, 2, -1, weights.shape[-1])
    return by_half.transpose(0, 2, 1, 3).reshape(weights.shape)


def read_weights(repository, files):
    """Yield each tensor with its name, so that only one is in memory at full precision."""
    for file in files:
        with safe_open(hf_hub_download(repository, file), "numpy") as tensors:
            for name in tensors.offset_keys():
                yield name, tensors.get_tensor(name).astype("float32")


def add_weights(writer, repository, config, recipe):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_weights(repository, recipe.weight_files):
        if "q_proj" in name:
            weights = interleave_halves(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave_halves(weights, config["num_key_value_heads"])
        target = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            quantization = Q8_0 if "embed_tokens" in name else recipe.quantization
            writer.add_tensor(target, gguf.quantize(weights, quantization), raw_dtype=quantization)


def main(repository, path):
    config = read_json(repository, "config.json")
    recipe = RECIPES[config["model_type"]]
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_file_type(recipe.file_type)
    writer.add_tokenizer_pre(recipe.pre_tokenizer)
    describe_network(writer, config)
    describe_tokenizer(writer, repository, config)
    add_weights(writer, repository, config, recipe)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
