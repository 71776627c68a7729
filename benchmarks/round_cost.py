"""The share of the trainer's stream that rounds take, for a GPT of 124M parameters on one GPU.

    python benchmarks/round_cost.py [--device cpu --small] [--json FILE]

It is a real run of one region, with the default [sync] settings and a coordinator on this machine.
Events on the trainer's stream enclose every sync.advance(), so they count farsync's kernels and
also any time that the stream stands idle while the host is in there, as for a late update. The
model is GPT-2's smallest, in bf16 autocast with fused AdamW, and is not compiled.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import torch
from pairs import Stopwatch, run_as_region
from torch import Tensor, nn
from torch.nn import functional

import farsync

EVERY = 30  # The default, in which each fragment has one round.


@dataclass(frozen=True)
class Size:
    vocabulary: int = 50_304
    context: int = 1024
    width: int = 768
    layers: int = 12
    batch: int = 16
    batches: int = 4  # In a step: 2^16 tokens, which is 2^19 for a node of eight.


class GPT(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(size.vocabulary, size.width))
        self.positions = nn.Parameter(0.02 * torch.randn(size.context, size.width))
        shape = size.width, size.width // 64, 4 * size.width
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(*shape, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(size.layers)
        )
        self.norm = nn.LayerNorm(size.width)
        self.mask = nn.Buffer(nn.Transformer.generate_square_subsequent_mask(size.context))

    def forward(self, windows: Tensor) -> Tensor:
        x = functional.embedding(windows[:, :-1], self.tokens) + self.positions
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        logits = functional.linear(self.norm(x), self.tokens)
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def measure(device: torch.device, size: Size, periods: int) -> dict[str, float]:
    torch.manual_seed(0)
    model = GPT(size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    sync = farsync.attach(model, optimizer, auto_step=False)

    def train(steps: int) -> tuple[float, float]:
        """The stream's seconds in all, and those in advance()."""
        whole, rounds = Stopwatch(device), Stopwatch(device)
        with whole.lap():
            for _ in range(steps):
                for _ in range(size.batches):
                    shape = size.batch, size.context + 1
                    with torch.autocast(device.type, torch.bfloat16, device.type == "cuda"):
                        loss = model(torch.randint(size.vocabulary, shape, device=device))
                    loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                with rounds.lap():
                    sync.advance()
        return sum(whole.seconds()), sum(rounds.seconds())

    train(EVERY + 5)  # Each fragment's first round, to its adoption.
    first = sync.stats()["round"]
    seconds, in_rounds = train(periods * EVERY)
    stats = sync.stats()
    sync.finish()
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "rounds": stats["round"] - first,
        "step_seconds": seconds / (periods * EVERY),
        "round_seconds": in_rounds / (stats["round"] - first),
        "seconds_in_flight": stats["seconds_in_flight"],
        "share": in_rounds / seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--small", action="store_true", help="a toy model, for trying this out")
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    size = Size(256, 16, 64, 1, 2, 1) if arguments.small else Size()

    def rank() -> None:
        found = measure(torch.device(arguments.device), size, periods=2)
        print(f"{found['parameters']} parameters, {1e3 * found['step_seconds']:.1f} ms a step")
        print(f"a round's update comes {1e3 * found['seconds_in_flight']:.0f} ms after its offer")
        print(f"each of {found['rounds']} rounds takes {1e3 * found['round_seconds']:.2f} ms")
        print(f"share of the trainer's stream: {found['share']:.2%}")
        if arguments.json:
            arguments.json.write_text(json.dumps(found))

    run_as_region(rank, ranks=1, device=arguments.device, every=EVERY)


if __name__ == "__main__":
    main()
