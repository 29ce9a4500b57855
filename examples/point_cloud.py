"""Exports a classifier of point clouds that builds its own neighbour graph, and runs it at other sizes.

Usage: python examples/point_cloud.py clouds.onnx

The network is a small PointNet++ with random weights. A batch is all its points, [P, 3], and the number of
them in each cloud.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import onnx_segops as segops
import onnx_segops.torch as st


class Classifier(nn.Module):
    def __init__(self, classes: int = 4) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 16))
        self.regional = nn.Sequential(nn.Linear(16 + 3, 32), nn.ReLU(), nn.Linear(32, 32))
        self.head = nn.Linear(32, classes)

    def forward(self, points: Tensor, lengths: Tensor) -> Tensor:
        # Each point learns the shape of its 8 nearest neighbours.
        target, source = st.neighbors(points, points, lengths, lengths, k=8, skip_self=1)
        messages = self.local(points[source] - points[target])
        features = st.scatter_reduce(messages, target, points.shape[0], reduction="max")

        # A quarter of each cloud's points, well spread, then gather from those within a radius.
        counts = (lengths + 3) // 4
        centres = points[st.farthest_points(points, lengths, counts)]
        target, source = st.neighbors(points, centres, lengths, counts, k=32, radius=0.8)
        messages = self.regional(torch.cat([features[source], points[source] - centres[target]], 1))
        regions = st.scatter_reduce(messages, target, centres.shape[0], reduction="max")

        return self.head(st.segment_reduce(regions, counts, reduction="mean"))


def export_network(path: Path) -> Classifier:
    torch.manual_seed(0)
    network = Classifier().eval()
    example = torch.randn(50, 3), torch.tensor([20, 30])
    st.export(network, example, path, output_names=["scores"], external_data=False, verbose=False)
    return network


def main(path: Path) -> None:
    network, session = export_network(path), segops.InferenceSession(path)
    for sizes in [1024, 0, 3, 500], [20_000]:
        points, lengths = torch.randn(sum(sizes), 3), torch.tensor(sizes)
        (scores,) = session.run(None, {"points": points.numpy(), "lengths": lengths.numpy()})
        difference = np.abs(scores - network(points, lengths).detach().numpy()).max()
        print(f"clouds of {sizes} points: classes {scores.argmax(1)}, within {difference:.0e} of torch")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the file to write")
    main(parser.parse_args().model)
