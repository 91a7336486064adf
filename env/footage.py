"""The one way to open the video of a question."""

from ..video.reader import Video, VideoDecoder, open_video
from .question import Question


def video_of(question: Question, decoder: VideoDecoder = "pyav") -> Video:
    """Return what the question is about: its file or folder of frames, cut to its clip.

    A file is probed once, however many questions ask about it.

    Raises:
        VideoError: The video cannot be read, or the clip holds none of it.
    """
    video = open_video(question.video_path, decoder)
    if question.clip is None:
        return video
    return video.clip(*question.clip)
