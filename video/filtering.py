"""Run one of FFmpeg's filters on single frames."""

import av
from av.filter import Graph


def apply_filter(name: str, options: str, *inputs: av.VideoFrame) -> av.VideoFrame:
    """Give the filter one frame at each of its inputs, and return its first frame."""
    graph = Graph()
    graph.threads = 1
    node = graph.add(name, options)
    sources = [graph.add("buffer", _description(frame)) for frame in inputs]
    for index, source in enumerate(sources):
        source.link_to(node, 0, index)
    node.link_to(graph.add("buffersink"))
    graph.configure()
    for source, frame in zip(sources, inputs):
        source.push(frame)
        source.push(None)
    return graph.vpull()


def _description(frame: av.VideoFrame) -> str:
    layout = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
    return f"{layout}:colorspace={frame.colorspace}:range={frame.color_range}:time_base=1/1"
