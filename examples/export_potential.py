"""Exports an interatomic potential whose forward pass returns forces, and relaxes a cluster without torch.

python examples/export_potential.py [FILE.onnx]
"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

import onnx_segops as segops
import onnx_segops.torch as st

CUTOFF = 3.0


class Potential(nn.Module):
    """A Morse pair energy, plus a small network of each atom's surroundings. The weights are untrained."""

    def __init__(self, species: int = 4, width: int = 16) -> None:
        super().__init__()
        self.embedding = nn.Embedding(species, width)
        self.centres = nn.Buffer(torch.linspace(0, CUTOFF, 8))
        self.filter = nn.Sequential(nn.Linear(8, width), nn.SiLU(), nn.Linear(width, width))
        self.readout = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, species: Tensor, positions: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        positions.requires_grad_(True)
        source, target = pairs
        distance = (positions[source] - positions[target]).norm(dim=1, keepdim=True)
        envelope = (torch.cos(distance * (torch.pi / CUTOFF)) + 1) / 2

        features = self.embedding(species)
        messages = features[source] * self.filter(torch.exp(-4 * (distance - self.centres) ** 2)) * envelope
        features = features.index_add(0, target, messages)
        morse = ((1 - torch.exp(1.2 - distance)) ** 2 - 1) * envelope
        energy = morse.sum() / 2 + self.readout(features).sum()

        (gradient,) = torch.autograd.grad(energy, positions)
        return energy, -gradient


def neighbour_pairs(positions: np.ndarray) -> np.ndarray:
    near = np.linalg.norm(positions[:, None] - positions, axis=2) < CUTOFF
    np.fill_diagonal(near, False)
    return np.stack(near.nonzero())


def cluster(atoms: int, side: float) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(atoms)
    positions = rng.uniform(0, side, (atoms, 3)).astype(np.float32)
    return {
        "species": rng.integers(4, size=atoms),
        "positions": positions,
        "pairs": neighbour_pairs(positions),
    }


def main(path: str = "potential.onnx") -> None:
    torch.manual_seed(0)
    # One example to trace. The export is compared with torch on a larger cluster, and on atoms with no pairs.
    example, *others = (
        tuple(map(torch.from_numpy, cluster(atoms, side).values()))
        for atoms, side in ((5, 3), (40, 6), (2, 100))
    )
    st.export(Potential().eval(), example, path, check_inputs=others, verbose=False)

    session, feeds = segops.InferenceSession(path), cluster(13, 3)
    for step in range(301):
        energy, forces = session.run(None, feeds)
        if step % 100 == 0:
            print(f"step {step:3}: energy {energy:8.3f}, largest force {np.abs(forces).max():.3f}")
        feeds["positions"] += 0.02 * forces.clip(-2, 2)
        feeds["pairs"] = neighbour_pairs(feeds["positions"])


if __name__ == "__main__":
    main(*sys.argv[1:])
