"""Well-known networks with random weights, at their real size or tiny, and their export to ONNX."""

import logging
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers as tf


class Network(NamedTuple):
    """`feeds` gives the module's arguments for a batch, by name. `axes` names their free axes."""

    module: torch.nn.Module
    feeds: Callable[[int], dict[str, torch.Tensor]]
    axes: dict[str, dict[int, str]]
    outputs: list[str]


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class Decoder(torch.nn.Module):
    """Takes and gives each layer's keys and values as tensors, as Optimum's files do."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        ids, mask, positions, *past = inputs
        cache = tf.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def of_floats(model, name, shape):
    def feeds(batch):
        return {name: torch.randn(batch, *shape)}

    return Network(FirstOutput(model, [name]), feeds, {name: {0: "batch"}}, ["output"])


def of_images(kind, config, size):
    config.num_labels = 10 if size < 224 else 1000
    return of_floats(kind(config), "pixel_values", (3, size, size))


def of_tokens(model, length):
    def feeds(batch):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1::2, 3 * length // 4 :] = 0
        return {
            "input_ids": torch.randint_like(mask, model.config.vocab_size),
            "attention_mask": mask,
        }

    axes = {name: {0: "batch", 1: "tokens"} for name in feeds(1)}
    return Network(FirstOutput(model, list(axes)), feeds, axes, ["output"])


def with_past(model, tokens, past):
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = config.hidden_size // config.num_attention_heads
    parts = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]

    def feeds(batch):
        return {
            "input_ids": torch.randint(config.vocab_size, (batch, tokens)),
            "attention_mask": torch.ones(batch, past + tokens, dtype=torch.int64),
            "position_ids": torch.arange(past, past + tokens).repeat(batch, 1),
            **{f"past_key_values.{part}": torch.randn(batch, heads, past, size) for part in parts},
        }

    new = {1: "tokens"} if tokens > 1 else {}
    free = [new, {1: "total"}, new, *[{2: "past"}] * len(parts)]
    axes = {name: {0: "batch", **own} for name, own in zip(feeds(1), free, strict=True)}
    return Network(Decoder(model), feeds, axes, ["logits", *(f"present.{part}" for part in parts)])


TINY_TRANSFORMER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}


def resnet50(tiny):
    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]} if tiny else {}
    return of_images(tf.ResNetForImageClassification, tf.ResNetConfig(**sizes), 32 if tiny else 224)


def efficientnet_b0(tiny):
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    if tiny:
        sizes |= {"width_coefficient": 0.25, "hidden_dim": 320, "num_block_repeats": [1, 2, 1]}
        sizes |= {"in_channels": [32, 16, 24], "out_channels": [16, 24, 1280 // 4]}
        sizes |= {"kernel_sizes": [3, 3, 5], "strides": [1, 2, 2], "expand_ratios": [1, 6, 6]}
    config = tf.EfficientNetConfig(pooling_type="mean", **sizes)
    return of_images(tf.EfficientNetForImageClassification, config, 32 if tiny else 224)


def convnext_t(tiny):
    sizes = {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]} if tiny else {}
    config = tf.ConvNextConfig(layer_scale_init_value=0.5, **sizes)
    return of_images(tf.ConvNextForImageClassification, config, 32 if tiny else 224)


def vit_b(tiny):
    config = (
        tf.ViTConfig(image_size=32, patch_size=8, **TINY_TRANSFORMER) if tiny else tf.ViTConfig()
    )
    return of_images(tf.ViTForImageClassification, config, config.image_size)


def bert_base(tiny):
    config = tf.BertConfig(vocab_size=100, **TINY_TRANSFORMER) if tiny else tf.BertConfig()
    return of_tokens(tf.BertModel(config, add_pooling_layer=False), 12 if tiny else 128)


def whisper_tiny(tiny):
    sizes = {"d_model": 48, "encoder_layers": 2, "encoder_ffn_dim": 64, "max_source_positions": 20}
    config = tf.WhisperConfig(**sizes if tiny else {})
    shape = config.num_mel_bins, 2 * config.max_source_positions
    return of_floats(tf.WhisperModel(config).encoder, "input_features", shape)


def gpt2_model(tiny):
    sizes = {"n_embd": 32, "n_head": 4, "n_layer": 2, "vocab_size": 100} if tiny else {}
    return tf.GPT2LMHeadModel(tf.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))


def gpt2(tiny):
    model = gpt2_model(tiny)
    model.config.use_cache = False
    return of_tokens(model, 12 if tiny else 64)


def gpt2_step(tiny):
    return with_past(gpt2_model(tiny), *(3, 5) if tiny else (1, 63))


def llama_step(tiny):
    """At its real size it is SmolLM2-135M."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    sizes |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
    if tiny:
        sizes = {**TINY_TRANSFORMER, "num_key_value_heads": 2, "vocab_size": 100}
    model = tf.LlamaForCausalLM(tf.LlamaConfig(tie_word_embeddings=True, **sizes))
    return with_past(model, *(3, 5) if tiny else (1, 127))


def make(name, tiny=False):
    """The network of the function `name`, with "-" for "_", ready for inference."""
    torch.manual_seed(0)
    network = globals()[name.replace("-", "_")](tiny)
    with torch.no_grad():
        # Fresh biases are all 0 and fresh scales all 1, which an exporter would simplify.
        for parameter in network.module.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
        norms = [m for m in network.module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        # Without real statistics, values fade away from layer to layer.
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5)
        if norms:
            network.module.train()(*network.feeds(4).values())
    network.module.eval()
    return network


def export(network, path, *, dynamo=True, dtype=torch.float32, opset=None):
    """Writes `network`, which it converts to `dtype`, by either of PyTorch's exporters."""
    feeds = {
        name: x.to(dtype) if x.is_floating_point() else x for name, x in network.feeds(2).items()
    }
    free = {"dynamic_axes": network.axes}
    if dynamo:
        free = {"dynamic_shapes": {"inputs": tuple(network.axes.values())}, "verbose": False}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            *(network.module.to(dtype), tuple(feeds.values()), path),
            input_names=list(feeds),
            output_names=network.outputs,
            opset_version=opset,
            dynamo=dynamo,
            **free,
        )
