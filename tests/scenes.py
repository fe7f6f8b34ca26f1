"""Generated clips whose motion is known, as lists of uint8 grey frames."""

import numpy as np
from scipy import ndimage


def create_texture(height, width, seed=0, sigma=2.5):
    """Return the Fourier transform of a random periodic texture."""
    noise = np.random.default_rng(seed).normal(size=(height, width))
    spectrum = ndimage.fourier_gaussian(np.fft.fft2(noise), sigma)
    return spectrum * 30 / np.fft.ifft2(spectrum).real.std()


def shift_texture(spectrum, x, y):
    return 128 + np.fft.ifft2(ndimage.fourier_shift(spectrum, (y, x))).real


def as_frame(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def create_translation(u, v, n_frames=24, height=80, width=96):
    """Return frames of a texture that moves `u` pixels right and `v` pixels down per frame."""
    pattern = create_texture(height, width)
    return [as_frame(shift_texture(pattern, u * t, v * t)) for t in range(n_frames)]


def draw_moving_discs(tracks, height=72, width=96, radius=7):
    """Draw textured discs on a static background. `tracks` has shape (discs, frames, 2)."""
    y, x = np.mgrid[:height, :width]
    background = 0.2 * shift_texture(create_texture(height, width, 1), 0, 0) + 40
    pattern = create_texture(height, width, 2)
    frames = []
    for centres in np.swapaxes(tracks, 0, 1):
        image = background
        for centre_x, centre_y in centres:
            alpha = np.clip(radius - np.hypot(x - centre_x, y - centre_y), 0, 1)
            image = image + alpha * (shift_texture(pattern, centre_x, centre_y) + 40 - image)
        frames.append(as_frame(image))
    return frames


def draw_oscillating_discs(n_discs=6, n_frames=60):
    rng = np.random.default_rng(0)
    t = np.arange(n_frames)[:, None]
    centres = rng.uniform((20, 20), (76, 52), (n_discs, 1, 2))
    frequencies, phases = rng.uniform(0.15, 0.4, (2, n_discs, 1, 2))
    return draw_moving_discs(centres + 8 * np.sin(frequencies * t + 20 * phases))
