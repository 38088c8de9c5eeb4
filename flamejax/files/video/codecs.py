"""Choose and configure codecs. Common ones are kept, and others are converted to a default."""

import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

import av
import numpy as np

from flamejax.files.video.frames import (
    COLOR_TAGS,
    apply_orientation,
    get_orientation_filters,
    has_alpha,
)
from flamejax.imaging.photos import MAX_PIXELS

_ENCODERS = {  # For each common codec, an encoder and options that re-encode without visible loss.
    "h264": ("libx264", {"crf": "17"}),
    "hevc": ("libx265", {"crf": "19", "x265-params": "log-level=none:bframes=0"}),
    "vp8": ("libvpx", {"crf": "6", "b": "100M", "auto-alt-ref": "0"}),
    "vp9": ("libvpx-vp9", {"crf": "18", "b": "0", "cpu-used": "4", "row-mt": "1"}),
    "av1": ("libsvtav1", {"crf": "18"}),
    "prores": ("prores_ks", {}),
    **{name: (name, {"qmin": "2", "qmax": "2"}) for name in ("mpeg4", "mjpeg")},
    **{name: (name, {}) for name in ("ffv1", "png", "qtrle")},
}
# For other codecs: the first that the container, the frame size and the pixel format allow.
_DEFAULTS, _LOSSLESS_DEFAULTS = ("h264", "vp9", "prores"), ("ffv1", "png", "h264", "prores")
_LOSSLESS_OPTIONS = {
    "h264": {"qp": "0"},
    "hevc": {"x265-params": "log-level=none:bframes=0:lossless=1"},
    "vp9": {"lossless": "1"},
}
# The pixel formats that store each sample in a byte or a word, as `make_video_frame` requires.
_PIXEL_FORMATS = re.compile(
    r"(yuv[aj]?4\d\dp|gbra?p|gray|ya)(\d+([bl]e)?)?|rgb24|bgr24|rgba|argb|bgr[a0]|rgba?(48|64)[bl]e"
)
_HDR_PARAMETERS = {  # An encoder's option, and its keys for the two kinds of HDR10 metadata.
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
    "libsvtav1": ("svtav1-params", "mastering-display", "content-light"),
}
# The nominal frame rate affects only rate control and the codec level, and not the timestamps.
_DEFAULT_FRAME_RATE, _MAX_FRAME_RATE = 30, 240


def create_decoder(video: Any) -> Any:
    """Create a decoder that preserves the alpha channel and exports quantizer parameters."""
    decoder = video.codec_context
    tags = {key.lower(): value for key, value in video.metadata.items()}
    if decoder.name in ("vp8", "vp9") and tags.get("alpha_mode") == "1":
        decoder = av.CodecContext.create(_ENCODERS[decoder.name][0], "r")
    decoder.options = {
        "export_side_data": "venc_params",
        "max_pixels": str(MAX_PIXELS),
    }
    return decoder


def add_video_stream(target: Any, video: Any, first_frame: Any) -> Any:
    """Add an encoder for the frames of `video`, with its codec or else a default, or return `None`.

    The encoder's time base is one frame, so its timestamps are frame indices.
    """
    os.environ.setdefault("SVT_LOG", "1")  # SVT-AV1 prints its whole configuration otherwise.
    codec = video.codec_context.codec
    names = [codec.canonical_name] if codec.canonical_name in _ENCODERS else []
    names += _DEFAULTS if codec.lossy and not has_alpha(first_frame.format) else _LOSSLESS_DEFAULTS
    return _add_first_writable(
        target, (partial(_add_encoder, x, video, first_frame) for x in names)
    )


def add_copied_stream(target: Any, stream: Any) -> Any:
    """Add a copy of an audio or subtitle `stream`, or else an AAC encoder, or return `None`."""
    if stream.type not in ("audio", "subtitle") or not stream.codec_context:
        return None
    adders = [lambda container: container.add_stream_from_template(stream)]
    if stream.type == "audio":
        layout = f"{stream.codec_context.channels}c"
        adders.append(lambda container: container.add_stream("aac", 48_000, layout=layout))
    if output_stream := _add_first_writable(target, adders):
        output_stream.metadata["language"] = stream.language or "und"
    return output_stream


def _add_first_writable(target: Any, adders: Iterable[Callable[[Any], Any]]) -> Any:
    """Call the first of `adders` whose stream the encoder and the muxer of `target` accept.

    FFmpeg validates a stream only as it writes the header, and cannot remove one, so each is first
    added to an in-memory container.
    """
    for add_stream in adders:
        with suppress(ValueError, av.FFmpegError):
            with av.open(io.BytesIO(), "w", target.format.name) as container:
                add_stream(container)
                container.start_encoding()
            return add_stream(target)
    return None


def _add_encoder(codec: str, video: Any, first_frame: Any, container: Any) -> Any:
    name, options = _ENCODERS[codec]
    name = "libx264rgb" if codec == "h264" and first_frame.format.is_rgb else name
    if not video.codec_context.codec.lossy or _is_lossless(video, first_frame):
        options = _LOSSLESS_OPTIONS.get(codec, options)
    rate = video.guessed_rate  # For a browser's recording, FFmpeg guesses 1000.
    rate = rate if rate and rate <= _MAX_FRAME_RATE else Fraction(_DEFAULT_FRAME_RATE)
    stream = container.add_stream(name, rate, _add_hdr_options(options, name, first_frame))
    encoder, upright = stream.codec_context, apply_orientation(first_frame)
    encoder.width, encoder.height = upright.width, upright.height
    encoder.max_b_frames = 0  # B-frames give a variable-frame-rate video a wrong duration.
    encoder.pix_fmt = _find_nearest_format(encoder.codec, first_frame.format)
    stream.time_base, encoder.time_base = video.time_base, 1 / rate
    for tag in COLOR_TAGS:
        setattr(encoder, tag, getattr(first_frame, tag))
    encoder.chroma_sample_location = first_frame.chroma_location
    if ratio := video.sample_aspect_ratio:
        is_transposed = "transpose" in get_orientation_filters(first_frame)
        encoder.sample_aspect_ratio = 1 / ratio if is_transposed else ratio
    if codec == "hevc" and container.format.name != "matroska":
        encoder.codec_tag = "hvc1"  # Apple's players reject FFmpeg's default tag.
    return stream


def _add_hdr_options(options: dict[str, str], encoder_name: str, frame: Any) -> dict[str, str]:
    """Return `options` with the HDR10 metadata of `frame`. PyAV cannot set it as side data."""
    if encoder_name not in _HDR_PARAMETERS:
        return options
    option, display_key, light_key = _HDR_PARAMETERS[encoder_name]
    parameters = [options[option]] if option in options else []
    if (data := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        # Ten rationals: x and y of red, green, blue and white, then min and max luminance.
        numerators, denominators = np.frombuffer(data, np.int32, 20).reshape(10, 2).T
        values = numerators / np.maximum(denominators, 1)
        if encoder_name != "libsvtav1":  # H.264 and HEVC count in units of 1/50,000 and 1/10,000.
            values = np.rint(values * ([50_000] * 8 + [10_000] * 2)).astype(int)
        template = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
        parameters.append(f"{display_key}={template.format(*values)}")
    if (data := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        parameters.append("{}={},{}".format(light_key, *np.frombuffer(data, np.uint32)))
    return {**options, option: ":".join(parameters)}


def _is_lossless(video: Any, first_frame: Any) -> bool:
    """Check for quantizer 0 in VP9 or H.264 4:4:4, or for x265's recorded lossless option."""
    context, quantizers = video.codec_context, first_frame.side_data.get("VIDEO_ENC_PARAMS")
    if context.name == "hevc":
        return b" lossless" in (context.extradata or b"")
    is_h264_444 = context.name == "h264" and "4:4:4" in (context.profile or "")
    return (context.name == "vp9" or is_h264_444) and quantizers is not None and quantizers.qp == 0


def _find_nearest_format(codec: Any, source_format: Any) -> str:
    """Return the nearest of `_PIXEL_FORMATS` that `codec` has. RGB stays RGB, as its tags do."""
    is_rgb = source_format.is_rgb or source_format.has_palette
    names = [
        x.name
        for x in codec.video_formats
        if _PIXEL_FORMATS.fullmatch(x.name) and x.is_rgb == is_rgb
        if len(x.components) >= min(3, len(source_format.components))  # Color never becomes gray.
    ]
    best, _ = av.codec.find_best_pix_fmt_of_list(
        names, source_format.name, has_alpha(source_format)
    )
    if best is None:
        raise ValueError(f"{codec.name} has no pixel format for {source_format.name}.")
    return best.name
