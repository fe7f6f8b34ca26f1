import numpy as np

from milbench.media.cuts import CutDetector


def test_a_cut_is_distinguished_from_motion_a_flash_and_repeated_frames():
    first, second = np.random.default_rng(0).integers(0, 200, (2, 48, 64), np.uint8)

    def create_shot(scene, n):
        return [np.hstack([scene[:, :50], np.roll(scene[:, 50:], t // 10, 0)]) for t in range(n)]

    frames = [first] * 10 + create_shot(first, 20) + create_shot(second, 70)
    frames[65] = frames[65] + 50
    detector = CutDetector()
    for frame in frames:
        detector.add_frame(frame)
    assert detector.find_cuts().tolist() == [30]
