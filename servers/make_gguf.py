"""Downloads a small Llama-style model, and writes the GGUF file that llama.cpp and Ollama read.

It runs in an environment of its own, with `gguf`, `huggingface_hub`, `safetensors` and `ml_dtypes`.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  # teaches numpy the bfloat16 that the weights are in
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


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
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def describe_tokenizer(writer, repository, config):
    tokenizer = read_json(repository, "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [
        gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(repository, "tokenizer_config.json")["chat_template"])


def interleave_halves(weights, heads):
    """Reorder each head's rows from Hugging Face's rotary layout to llama.cpp's."""
    by_half = weights.reshape(heads, 2, -1, weights.shape[-1])
    return by_half.transpose(0, 2, 1, 3).reshape(weights.shape)


def add_weights(writer, repository, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(hf_hub_download(repository, "model.safetensors")).items():
        weights = stored.astype("float32")
        if "q_proj" in name:
            weights = interleave_halves(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = interleave_halves(weights, config["num_key_value_heads"])
        target = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(target, weights)
        else:
            writer.add_tensor(target, gguf.quantize(weights, QUANTIZATION), raw_dtype=QUANTIZATION)


def main(repository, path):
    config, writer = read_json(repository, "config.json"), gguf.GGUFWriter(path, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer, repository, config)
    add_weights(writer, repository, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
