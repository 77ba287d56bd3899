"""Generated pictures that look like photographs of a retina, with their true vessel masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

_OVERSAMPLING = 3


@dataclass(frozen=True)
class Eye:
    photograph: Image.Image
    vessels: Image.Image
    field_of_view: Image.Image
    disc_side: str


def _cloud(rng: np.random.Generator, side: int, cells: int) -> NDArray[Any]:
    """Smooth noise with a spread of about 1."""
    coarse = Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def _blurred(image: Image.Image, side: int, radius: float) -> NDArray[Any]:
    small = image.resize((side, side), Image.Resampling.BOX)
    levels: NDArray[Any] = np.asarray(small.filter(ImageFilter.GaussianBlur(radius))) / 255
    return levels


def _grow_vessels(rng: np.random.Generator, side: int, origin: NDArray[Any]) -> Image.Image:
    """Branching random walks. A pixel's level is how dark the vessel is there."""
    canvas = Image.new("L", (side * _OVERSAMPLING,) * 2)
    draw = ImageDraw.Draw(canvas)
    starts = np.arange(6) * np.pi / 3 + rng.normal(0, 0.3, 6)
    branches = [(origin, angle, rng.uniform(3.5, 7.5)) for angle in starts]
    while branches:
        point, angle, width = branches.pop()
        bend, points = 0.0, [point]
        for _ in range(rng.integers(8, 22)):
            bend = 0.7 * bend + rng.normal(0, 0.07)
            angle += bend
            points.append(points[-1] + 4 * np.array([np.cos(angle), np.sin(angle)]))
        line = [(x * _OVERSAMPLING, y * _OVERSAMPLING) for x, y in points]
        draw.line(line, int(min(255, 90 + 30 * width)), round(width * _OVERSAMPLING), joint="curve")
        if width > 1.3 and points[-1].min() > 0 and points[-1].max() < side:
            turn = rng.choice([-1, 1]) * rng.uniform(0.5, 1.2)
            branches.append((points[-1], angle - turn / 4, width * rng.uniform(0.75, 0.9)))
            branches.append((points[-1], angle + turn, max(1.0, width * rng.uniform(0.35, 0.65))))
    return canvas


def _spots(rng: np.random.Generator, side: int, count: int) -> NDArray[Any]:
    canvas = Image.new("L", (side, side))
    draw = ImageDraw.Draw(canvas)
    for _ in range(count):
        x, y = rng.uniform(0.15, 0.85, 2) * side
        radius = rng.uniform(2, 7)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), int(rng.integers(120, 256)))
    return _blurred(canvas, side, 1.2)


def generate_eye(seed: int, side: int = 384, spots: int = 6) -> Eye:
    """One picture, with so many dark spots and as many bright ones, which are not vessels."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side]
    radius = np.hypot(y - side / 2, x - side / 2) / (0.48 * side)
    disc = np.array([rng.choice([0.25, 0.75]), rng.uniform(0.42, 0.58)]) * side
    drawn = _grow_vessels(rng, side, disc)

    light = 1 - rng.uniform(0.15, 0.45) * radius**2
    light += 0.04 * _cloud(rng, side, 6) + rng.uniform(0, 0.018) * _cloud(rng, side, side // 7)
    light += rng.uniform(0, 0.02) * _cloud(rng, side, round(side / rng.uniform(2, 4)))
    light += rng.uniform(0.3, 0.7) / (1 + (np.hypot(x - disc[0], y - disc[1]) / rng.uniform(18, 32)) ** 6)
    light += 0.25 * (_spots(rng, side, spots) - _spots(rng, side, spots))
    depth = rng.uniform(0.16, 0.45) * (1 + 0.2 * _cloud(rng, side, 10))
    shade = depth * _blurred(drawn, side, rng.uniform(0.4, 1.1))
    colour = np.array([200, 95, 50]) * rng.uniform(0.8, 1.1, 3)
    pixels = colour * light[..., None] * (1 - shade[..., None] * np.array([0.5, 1.3, 0.9]))
    pixels += rng.normal(0, rng.uniform(0.3, 3), pixels.shape)

    inside = radius < 1
    covered = _blurred(drawn.point(lambda level: 255 * (level > 0)), side, 0)
    return Eye(
        Image.fromarray(np.clip(pixels * inside[..., None], 0, 255).astype(np.uint8)),
        Image.fromarray((covered >= 0.45) & inside),
        Image.fromarray(inside),
        "left" if disc[0] < side / 2 else "right",
    )
