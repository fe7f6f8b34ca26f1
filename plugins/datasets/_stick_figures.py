"""Stick-figure rendering for the demo.

Lengths are in body heights, and angles in radians from the downward vertical.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import cos, pi, sin
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 112, 80
_OVERSAMPLING = 4
_TORSO_LENGTH = 0.32
_ARM_SEGMENT_LENGTH = 0.19
_LEG_SEGMENT_LENGTH = 0.25
_HEAD_RADIUS = 0.075
#: Two legs, the torso, two arms and the head: the order of `_compute_polylines`.
_LINE_WIDTHS = (0.08, 0.08, 0.14, 0.065, 0.065, 2 * _HEAD_RADIUS)

#: The angles of a limb's upper and lower segment.
type _LimbAngles = tuple[float, float]


class _Pose(NamedTuple):
    arms: list[_LimbAngles]
    legs: list[_LimbAngles]
    torso_angle: float = 0.0
    elevation: float = 0.0


_STANDING_LEGS = [(0.1, 0.1), (-0.1, -0.1)]


def _compute_bend_pose(phase: float) -> _Pose:
    depth = (1 - cos(phase)) / 2
    return _Pose([(0.3 * depth, 0.5 * depth), (-0.1, 0.2 * depth)], _STANDING_LEGS, 1.7 * depth)


def _compute_box_pose(phase: float) -> _Pose:
    extensions = [max(sin(phase + offset), 0) for offset in (0, pi)]
    arms = [(0.3 + 1.3 * extension, 2.5 - 0.9 * extension) for extension in extensions]
    return _Pose(arms, [(0.35, 0.1), (-0.2, -0.3)], 0.1 + 0.1 * sum(extensions))


def _compute_jack_pose(phase: float) -> _Pose:
    spread = (1 - cos(phase)) / 2
    arm = 0.2 + 2.5 * spread
    leg = 0.05 + 0.4 * spread
    return _Pose([(arm, arm), (-arm, -arm)], [(leg, leg), (-leg, -leg)], 0, 0.08 * abs(sin(phase)))


def _compute_gait_pose(
    phase: float, swing: float, flexion: float, torso_angle: float, bounce: float
) -> _Pose:
    phases = (phase, phase + pi)
    arms = [(-swing * sin(p), -swing * sin(p) + flexion) for p in phases]
    legs = [(swing * sin(p), swing * sin(p) - flexion * (1 + cos(p)) / 2) for p in phases]
    return _Pose(arms, legs, torso_angle, bounce * abs(sin(phase)))


def _compute_wave_pose(phase: float) -> _Pose:
    return _Pose([(2.0 + 0.4 * sin(phase), 2.6 + 0.9 * sin(phase)), (-0.2, -0.1)], _STANDING_LEGS)


_RUN = partial(_compute_gait_pose, swing=0.8, flexion=1.4, torso_angle=0.25, bounce=0.07)
_WALK = partial(_compute_gait_pose, swing=0.45, flexion=0.5, torso_angle=0.03, bounce=0.0)
#: Each action's pose function, period in frames, and speed in body heights per frame.
ACTIONS: dict[str, tuple[Callable[[float], _Pose], float, float]] = {
    "bend": (_compute_bend_pose, 22, 0),
    "box": (_compute_box_pose, 16, 0),
    "jack": (_compute_jack_pose, 18, 0),
    "run": (_RUN, 13, 0.042),
    "walk": (_WALK, 22, 0.024),
    "wave": (_compute_wave_pose, 14, 0),
}


def _compute_joints(start: np.ndarray, angles: tuple[float, ...], length: float) -> np.ndarray:
    """Return the points of a chain of segments, beginning with `start`."""
    segments = [length * np.array([sin(angle), cos(angle)]) for angle in angles]
    return np.cumsum([start, *segments], axis=0)


def _compute_polylines(pose: _Pose) -> list[np.ndarray]:
    """Return a polyline per body part, with the origin on the ground below the hip."""
    hip = np.zeros(2)
    torso = _compute_joints(hip, (pi - pose.torso_angle,), _TORSO_LENGTH)
    neck = torso[-1]
    head = _compute_joints(neck, (pi - pose.torso_angle,), 1.4 * _HEAD_RADIUS)[1:]
    legs = [_compute_joints(hip, angles, _LEG_SEGMENT_LENGTH) for angles in pose.legs]
    arms = [_compute_joints(neck, angles, _ARM_SEGMENT_LENGTH) for angles in pose.arms]
    ground = np.array([0, max(leg[-1, 1] for leg in legs) + pose.elevation])
    return [line - ground for line in [*legs, torso, *arms, head]]


def _draw_polyline(draw: ImageDraw.ImageDraw, points: np.ndarray, width: float, gray: int) -> None:
    points = points * _OVERSAMPLING
    width *= _OVERSAMPLING
    draw.line(points.ravel().tolist(), gray, round(width))
    for point in points:
        draw.ellipse([*(point - width / 2), *(point + width / 2)], gray)


def render_frames(action: str, subject: int, n_frames: int) -> Iterator[np.ndarray]:
    """Render one clip. Every clip also shows a bouncing ball, as a distractor.

    Parameters
    ----------
    action : str
        A key of `ACTIONS`.
    subject : int
        The seed of the figure's height, tempo, gray levels and background.
    n_frames : int
        The length of the clip.

    Yields
    ------
    ndarray of uint8, shape (HEIGHT, WIDTH)
    """
    subject_rng = np.random.default_rng([0, subject])
    height = subject_rng.uniform(44, 58)
    tempo = subject_rng.uniform(0.85, 1.15)
    gray_levels = np.repeat(subject_rng.integers(15, 85, 3), [2, 3, 1]).tolist()
    texture = subject_rng.normal(subject_rng.uniform(150, 200), 9, (8, 11))
    background = Image.fromarray(texture.clip(0, 255).astype(np.uint8)).resize(
        (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), Image.Resampling.BICUBIC
    )

    clip_rng = np.random.default_rng([1, subject, *action.encode()])
    compute_pose, period, speed = ACTIONS[action]
    direction = clip_rng.choice([-1, 1])
    initial_phase = clip_rng.uniform(0, 2 * pi)
    center_x = WIDTH / 2 + clip_rng.uniform(-10, 10)
    ground_y = HEIGHT - clip_rng.uniform(7, 11)
    ball_x = WIDTH / 2 + clip_rng.choice([-42, 42])
    ball_period = clip_rng.uniform(10, 18)
    for t in range(n_frames):
        image = background.copy()
        draw = ImageDraw.Draw(image)
        ball_y = ground_y - 2 - 22 * abs(sin(initial_phase + pi * t / ball_period))
        _draw_polyline(draw, np.array([[ball_x, ball_y]]), 7, 70)
        origin = (center_x + direction * speed * height * tempo * (t - n_frames / 2), ground_y)
        lines = _compute_polylines(compute_pose(initial_phase + 2 * pi * tempo * t / period))
        for line, width, gray in zip(lines, _LINE_WIDTHS, gray_levels, strict=True):
            _draw_polyline(draw, origin + line * (direction * height, height), width * height, gray)
        noise = clip_rng.integers(-2, 3, (HEIGHT, WIDTH))
        yield (np.asarray(image.reduce(_OVERSAMPLING)) + noise).clip(0, 255).astype(np.uint8)
