"""examples/gpt2.py on a tiny GPT-2 with seeded weights, which needs no download."""

import importlib.util
import json
import string
import sys
from pathlib import Path

import pytest

import dnnl_lz as lz
from tests.tools import require_module
from tests.torch.support import torch

pytestmark = [pytest.mark.differential, pytest.mark.long]

VOCABULARY = [*string.ascii_letters, "<|endoftext|>"]


@pytest.fixture(scope="module")
def example():
    require_module("transformers")
    path = Path(__file__).parents[2] / "examples" / "gpt2.py"
    spec = importlib.util.spec_from_file_location("gpt2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def model():
    """Its weights are large enough that each token depends on the earlier ones."""
    transformers, end = require_module("transformers"), len(VOCABULARY) - 1
    sizes = {"n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 40, "vocab_size": end + 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=end, eos_token_id=end)
    model, generator = transformers.GPT2LMHeadModel(config), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5, generator=generator)
    return model.eval()


def test_one_list_gives_the_greedy_tokens_of_each_new_prompt(example, device, model):
    network = example.GPT2(lz.Engine(device), model, 40)
    for prompt, count in [([3, 14, 15, 9, 26], 35), ([7], 20), ([1] * 39, 1)]:
        tokens = network(prompt, count)
        assert tokens == example.transformers_tokens(model, prompt, count)
        assert len(set(tokens)) > count // 10
    with pytest.raises(ValueError, match="must fit 40"):
        network([1, 2], 39)


def test_the_command_takes_a_folder_and_a_prompt(example, model, tmp_path, monkeypatch, capsys):
    model.save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({s: n for n, s in enumerate(VOCABULARY)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    command = ["gpt2.py", "--model", str(tmp_path), "Once", "--tokens"]
    monkeypatch.setattr(sys, "argv", [*command, "12"])
    example.main()
    output = capsys.readouterr().out
    assert output.startswith("Once") and "All 12 tokens match" in output
    monkeypatch.setattr(sys, "argv", [*command, "37"])
    with pytest.raises(SystemExit):
        example.main()
    assert "--tokens must be from 1 to 36" in capsys.readouterr().err
