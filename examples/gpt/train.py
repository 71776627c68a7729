"""Trains a small GPT on a text file."""

import argparse
from pathlib import Path

import torch

import farsync
from gpt import DEVICE, GPT, Text

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--batch", type=int, default=12, help="windows a step, in each process")
args = parser.parse_args()

torch.manual_seed(0)
text = Text(args.text)
model = GPT().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
sync = farsync.attach(model, optimizer, total_steps=args.steps, state={"lr": scheduler}, seed=1337)

for step in sync.steps():
    loss = model(text.batch(args.batch))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    if step % 10 == 0:
        sync.report(loss=loss.item())

print(f"held-out loss: {text.held_out_loss(model):.6f}")
