"""The example's Python node. It takes frames where its model is, and publishes records."""

import argparse
import itertools
import time
from dataclasses import dataclass

import hazcat
import numpy as np
import torch

from model import Classifier


@hazcat.record("example_msgs/msg/Classification")
@dataclass
class Classification:
    header: hazcat.Header
    label: str
    scores: list[np.float32]
    uploads: np.uint64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "host"
    )
    parser.add_argument("--frames", type=int, help="stop after so many")
    parser.add_argument("--no-guard", action="store_true", help="take plain tensors")
    args = parser.parse_args()
    classify = Classifier("cuda" if args.device == "cuda" else "cpu")

    node = hazcat.Node("classifier")
    results = node.publisher("classification", Classification)
    while results.subscriber_count == 0:
        time.sleep(0.01)
    images = node.subscriber(
        "image", hazcat.Image, device=args.device, depth=2, lossless=True
    )
    for image in itertools.islice(images, args.frames):
        classify.start(image.torch(guard=not args.no_guard))
        header, uploads = image.header, np.uint64(images.status().uploads)
        scores = classify.scores()
        label = f"class {scores.index(max(scores))}"
        results.send(Classification(header, label, scores, uploads))


if __name__ == "__main__":
    main()
