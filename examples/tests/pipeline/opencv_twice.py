"""Write SOURCE, filtered twice by OpenCV, to DESTINATION."""

import sys

import cv2


def main(source: str, destination: str) -> None:
    """Apply the filter that the pipeline claims to match."""
    image = cv2.imread(source, cv2.IMREAD_COLOR)
    if image is None:
        sys.exit(f"cannot read {source!r}")
    once = cv2.bilateralFilter(image, 5, 50, 50)
    if not cv2.imwrite(destination, cv2.bilateralFilter(once, 5, 50, 50)):
        sys.exit(f"cannot write {destination!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
