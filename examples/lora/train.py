"""Fine-tunes a language model on a text file with LoRA. One line makes it multi-region."""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    default_data_collator,
)

import farsync


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a directory")
    parser.add_argument("--out", default="lora-out", help="where the adapter goes")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=4, help="sequences in each rank's step")
    parser.add_argument("--context", type=int, default=128, help="tokens in a sequence")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(args.text.read_text(encoding="utf-8-sig"), verbose=False)["input_ids"]
    starts = range(0, len(tokens) - args.context + 1, args.context)
    sequences = [tokens[start : start + args.context] for start in starts]
    if len(sequences) < 20:
        parser.error(f"{args.text} has {len(tokens)} tokens, and needs 20 times --context")
    samples = [{"input_ids": sequence, "labels": sequence} for sequence in sequences]
    held_out = min(len(samples) // 10, 64)

    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(args.model),
        LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, fan_in_fan_out=True),
    )
    trainer = Trainer(
        model,
        TrainingArguments(
            args.out,
            use_cpu=not torch.cuda.is_available(),
            max_steps=args.steps,
            per_device_train_batch_size=args.batch,
            learning_rate=1e-3,
            eval_on_start=True,
            eval_strategy="steps",
            eval_steps=100,
            logging_steps=10,
            save_strategy="no",
            disable_tqdm=True,
            ddp_find_unused_parameters=False,
        ),
        data_collator=default_data_collator,
        train_dataset=samples[:-held_out],
        eval_dataset=samples[-held_out:],
    )
    farsync.transformers.attach(trainer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
