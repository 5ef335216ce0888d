"""Generate text with GPT-2, by replaying one command list against its cache of keys and values.

The tokens and the position stay on the device, so the host only submits the list, once a token.
PyTorch reads the pretrained weights, and gives the tokens to compare with.

    pip install torch transformers
    python examples/gpt2.py [--model distilbert/distilgpt2] [--device gpu] [--tokens 64] [PROMPT]
"""

import argparse
import sys
import time

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer, GPT2LMHeadModel

import dnnl_lz as lz
from dnnl_lz import post_ops

MODEL = "openai-community/gpt2"
PROMPT = "The oldest lighthouse on the coast was built by"


class GPT2:
    """Records one step of `model`, for texts of up to `capacity` tokens.

    A step reads the token at `position`, stores the most likely next one, and moves on.
    """

    def __init__(self, engine, model, capacity):
        self.engine, self.config, self.capacity = engine, model.config, capacity
        self.tokens = engine.empty(lz.MemoryDesc((capacity,), "s64"))
        self.position = engine.empty(lz.MemoryDesc((1,), "s32"))
        self.prompt_length = engine.empty(self.position.desc)
        body = model.transformer
        with engine.record() as self.commands:
            self.length = self.compute("add", self.position, engine.from_numpy(np.int32([1])))
            token = self.look_up(self.tokens, self.position)
            word = self.look_up(self.upload(body.wte.weight), token)
            x = self.compute("add", word, self.look_up(self.upload(body.wpe.weight), self.position))
            for block in body.h:
                x = self.block(x, block)
            self.advance(self.multiply(self.normalize(x, body.ln_f), model.lm_head.weight.T))

    def __call__(self, prompt, count):
        """The `count` tokens that follow those of `prompt`."""
        end = len(prompt) + count
        if not prompt or end > self.capacity:
            raise ValueError(f"a prompt of {len(prompt)} and {count} more must fit {self.capacity}")
        self.tokens.write(np.pad(np.int64(prompt), (0, self.capacity - len(prompt))))
        self.prompt_length.write(np.int32([len(prompt)]))
        self.position.write(np.int32([0]))
        for _ in range(end - 1):
            self.engine.execute(self.commands)
        return self.tokens.numpy()[len(prompt) : end].tolist()

    def append(self, primitive, **inputs):
        """Records `primitive`, and returns the memory that it will write. The list keeps both."""
        dst = self.engine.empty(primitive.outputs["dst"])
        primitive.append(self.commands, dst=dst, **inputs)
        return dst

    def upload(self, tensor):
        return self.engine.from_numpy(tensor.detach().numpy())

    def compute(self, algorithm, *srcs):
        primitive = lz.Elementwise(self.engine, [src.desc for src in srcs], algorithm)
        return self.append(primitive, **{f"src{n}": src for n, src in enumerate(srcs)})

    def look_up(self, table, index):
        return self.append(lz.Gather(self.engine, table.desc, index.desc), src=table, indices=index)

    def store(self, table, index, updates, axis=0):
        scatter = lz.Scatter(self.engine, table.desc, index.desc, updates.desc, axis)
        scatter.append(self.commands, dst=table, indices=index, updates=updates)

    def normalize(self, src, layer):
        norm = lz.LayerNormForward(
            self.engine, src.desc, eps=layer.eps, use_scale=True, use_shift=True
        )
        scale, shift = self.upload(layer.weight), self.upload(layer.bias)
        return self.append(norm, src=src, scale=scale, shift=shift)

    def multiply(self, src, weights, bias=None, gelu=False, residual=None):
        """A product with its bias, and its activation or residual, in one pass over dst."""
        weights = self.upload(weights)
        chain, inputs = [post_ops.Eltwise("gelu_tanh")] if gelu else [], {}
        if residual is not None:
            chain, inputs = [post_ops.Binary("add", residual.desc)], {"post_op_0": residual}
        if bias is not None:
            inputs["bias"] = self.upload(bias)
        bias_desc = None if bias is None else inputs["bias"].desc
        product = lz.MatMul(
            self.engine, src.desc, weights.desc, bias_desc, post_ops=chain, packed=True
        )
        return self.append(product, src=src, weights=product.pack(weights), **inputs)

    def block(self, x, block):
        project, merge = block.attn.c_attn, block.attn.c_proj
        mixed = self.attend(self.multiply(self.normalize(x, block.ln_1), *project.parameters()))
        x = self.multiply(mixed, *merge.parameters(), residual=x)
        wide = self.multiply(self.normalize(x, block.ln_2), *block.mlp.c_fc.parameters(), gelu=True)
        return self.multiply(wide, *block.mlp.c_proj.parameters(), residual=x)

    def attend(self, projected):
        """`projected` holds the token's query, key and value. The last two join the cache."""
        heads, width = self.config.n_head, self.config.n_embd

        def desc(count, tokens):
            return lz.MemoryDesc((count, heads, tokens, width // heads), "f32")

        query, cache = projected.view(desc(1, 1)), self.engine.empty(desc(2, self.capacity))
        self.store(cache, self.position, projected.view(desc(2, 1), query.nbytes), axis=2)
        half = desc(1, self.capacity)
        key, value = cache.view(half), cache.view(half, half.nbytes)
        # What lies past the length is never read, so the cache needs no clearing.
        attention = lz.AttentionForward(
            self.engine, query.desc, half, half, key_lengths=self.length.desc
        )
        mixed = self.append(attention, query=query, key=key, value=value, key_lengths=self.length)
        return mixed.view(lz.MemoryDesc((1, width), "f32"))

    def advance(self, logits):
        """Stores the best token as the next one, unless the prompt has one there."""
        logits = logits.view(lz.MemoryDesc(logits.shape[1:], "f32"))
        best = self.append(lz.ArgReduction(self.engine, logits.desc, "max", 0), src=logits)
        is_given = self.compute("lt", self.length, self.prompt_length)
        given = self.look_up(self.tokens, self.length)
        self.store(self.tokens, self.length, self.compute("select", given, best, is_given))
        copy = lz.Elementwise(self.engine, [self.length.desc], "cast")
        copy.append(self.commands, src0=self.length, dst=self.position)


def transformers_tokens(model, prompt, count):
    """Its greedy choices, which go on past the end of a text, as ours do."""
    model.generation_config.eos_token_id = None
    ids = torch.tensor([prompt])
    options = {"attention_mask": torch.ones_like(ids), "pad_token_id": 0, "do_sample": False}
    return model.generate(ids, max_new_tokens=count, **options)[0, len(prompt) :].tolist()


def timed(generate, prompt, count):
    """The tokens, and how many came a second, after a short run to warm up."""
    generate(prompt, 1)
    start = time.perf_counter()
    return generate(prompt, count), count / (time.perf_counter() - start)


def is_like_gpt2(config):
    return (
        config.model_type == "gpt2"
        and config.activation_function == "gelu_new"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default=PROMPT, help=f"default: {PROMPT}")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder; default: {MODEL}")
    parser.add_argument("--device", help="cpu or gpu; default: a GPU if there is one")
    parser.add_argument("--tokens", type=int, default=64, help="how many to add; default: 64")
    args = parser.parse_args()
    try:
        if not is_like_gpt2(AutoConfig.from_pretrained(args.model)):
            parser.error(f"{args.model} does not have the layers of GPT-2")
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        model = GPT2LMHeadModel.from_pretrained(args.model, dtype=torch.float32)
        engine = lz.Engine(args.device)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    prompt = tokenizer.encode(args.prompt)
    if not prompt:
        parser.error("the prompt is empty")
    if not 1 <= args.tokens <= (room := model.config.n_positions - len(prompt)):
        parser.error(f"--tokens must be from 1 to {room}, after a prompt of {len(prompt)} tokens")
    return engine, model.eval(), tokenizer, prompt, args.tokens


def main():
    engine, model, tokenizer, prompt, count = parse_arguments()
    tokens, speed = timed(GPT2(engine, model, len(prompt) + count), prompt, count)
    print(tokenizer.decode(prompt + tokens), end="\n\n")
    print(f"{speed:8.1f} tokens a second on {engine.device.name}")

    expected, speed = timed(lambda *task: transformers_tokens(model, *task), prompt, count)
    print(f"{speed:8.1f} with transformers on the CPU")
    if tokens != expected:
        first = next(n for n in range(count) if tokens[n] != expected[n])
        sys.exit(f"The tokens differ from those of transformers, from number {first + 1} on")
    print(f"All {count} tokens match those of transformers.")


if __name__ == "__main__":
    main()
