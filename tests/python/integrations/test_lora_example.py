"""examples/lora, under `farsync run`, on a tiny model."""

import sys

import torch
from peft import PeftModel
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from programs import ROOT, farsync, farsync_json
from ranks import ENVIRONMENT, run_alone

EXAMPLE = ROOT / "examples" / "lora"
WORDS = ["one", "two", "three", "four", "five"]


def save_tiny_model(directory):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_positions": 10, "n_embd": 128, "n_layer": 1, "n_head": 2}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained(directory)


def test_it_learns_sends_only_the_adapter_and_exports_what_it_saved(tmp_path):
    base, out, export = tmp_path / "base", tmp_path / "out", tmp_path / "export.safetensors"
    run_alone(lambda: save_tiny_model(base))
    (tmp_path / "text").write_text(" ".join(WORDS * 100))
    summary = farsync_json(
        *("run", EXAMPLE / "run.toml", "--dir", tmp_path / "run", "--set", "wan.rtt=0", "--"),
        *(sys.executable, EXAMPLE / "train.py", tmp_path / "text", "--model", base, "--out", out),
        *("--steps", 30, "--context", 10),
        env=ENVIRONMENT | {"HF_HUB_OFFLINE": "1"},
        timeout=300,
    )
    farsync("export", tmp_path / "run", export)

    def losses():
        tokens = torch.arange(10)[None] % len(WORDS)
        model = GPT2LMHeadModel.from_pretrained(base)
        before = model(tokens, labels=tokens).loss.item()
        model = PeftModel.from_pretrained(model, out / "europe-west4")
        saved = model(tokens, labels=tokens).loss.item()
        for parameter in model.parameters():
            parameter.data.zero_()
        model.load_state_dict(load_file(export))
        return before, saved, model(tokens, labels=tokens).loss.item()

    before, saved, exported = run_alone(losses)
    assert exported == saved < 0.9 * before
    assert summary["steps"] == 30
    assert summary["parameters"] == 8 * (128 + 3 * 128)
    assert summary["wan_bytes"] < 1.5 * (base / "model.safetensors").stat().st_size
    adapters = {path.read_bytes() for path in out.glob("*/adapter_model.safetensors")}
    assert len(adapters) == 1
