"""Exports the small PyTorch model that the serving examples run. Its weights are random.

Usage: python examples/export_ranker.py ranker.onnx
"""

import argparse
from pathlib import Path

import torch

import onnx_segops.torch


class Ranker(torch.nn.Module):
    """Scores bags of ids below 1000. Bag i is ``ids[offsets[i]:offsets[i + 1]]``."""

    def __init__(self) -> None:
        super().__init__()
        self.bags = torch.nn.EmbeddingBag(1000, 16, mode="mean", include_last_offset=True)
        self.head = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))

    def forward(self, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return self.head(self.bags(ids, offsets)).sigmoid()


def export_ranker(path: Path) -> Ranker:
    torch.manual_seed(0)
    model = Ranker().eval()
    onnx_segops.torch.export(
        model,
        (torch.tensor([3, 1, 4, 1, 5]), torch.tensor([0, 2, 2, 5])),
        path,
        output_names=["score"],
        dynamic_shapes={"ids": {0: "entries"}, "offsets": {0: "bounds"}},
        external_data=False,
    )
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the file to write")
    export_ranker(parser.parse_args().model)
