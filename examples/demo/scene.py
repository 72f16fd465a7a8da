"""What the camera sees: a bright ball that goes round an ellipse, under speckles of noise."""

import math

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 320, 240
RADIANS_A_SECOND = 2 * math.pi / 8

random = np.random.default_rng(0)


def position(stamp: int) -> complex:
    """In pixels, as x + yj, at a time in nanoseconds."""
    angle = RADIANS_A_SECOND * (stamp % 8_000_000_000) / 1e9
    return complex(160 + 80 * math.cos(angle), 120 + 60 * math.sin(angle))


def velocity(stamp: int) -> complex:
    """In pixels a second."""
    return (position(stamp + 500_000) - position(stamp - 500_000)) * 1000


def picture(stamp: int) -> NDArray[np.uint8]:
    ball = position(stamp)
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    pixels = np.full((HEIGHT, WIDTH, 3), 40, np.uint8)
    pixels[(x - ball.real) ** 2 + (y - ball.imag) ** 2 < 15**2] = 255
    pixels[random.integers(HEIGHT, size=300), random.integers(WIDTH, size=300)] = 255
    return pixels
