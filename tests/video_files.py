"""Writing small video files for tests."""

import av
import numpy as np

CODECS = {".avi": "mpeg4", ".webm": "libvpx", ".mpg": "mpeg2video", ".wmv": "wmv2"}


def create_ramp_frames(n_frames, height=48, width=64):
    """Return uniform frames whose brightness encodes their index; see `decode_frame_indices`."""
    return [np.full((height, width), 20 + 3 * t, np.uint8) for t in range(n_frames)]


def decode_frame_indices(frames):
    return [round((float(frame.mean()) - 20) / 3) for frame in frames]


def write_video(
    path,
    frames,
    fps=25,
    *,
    codec=None,
    pix_fmt="yuv420p",
    timestamps=None,
    options=None,
    prepare=None,
):
    """Encode grey or RGB frames. `timestamps` are in 1/fps; `prepare(stream)` adds tags."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec or CODECS.get(path.suffix.lower(), "libx264"), fps)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pix_fmt
        encoder.thread_count = 1
        encoder.options = {"qmin": "2", "qmax": "2"} if encoder.name != "libvpx" else {"crf": "4"}
        if prepare:
            prepare(stream)
        for image, timestamp in zip(frames, timestamps or range(len(frames)), strict=True):
            rgb = image if image.ndim == 3 else np.dstack([image] * 3)
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
