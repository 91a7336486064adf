"""The one way to open the video of a question."""

from ..video.errors import unreadable
from ..video.reader import Video, VideoDecoder, open_video
from .question import Question


def video_of(question: Question, decoder: VideoDecoder = "pyav") -> Video:
    """Return what the question is about: its file or folder of frames, cut to its clip.

    A file is probed once, however many questions ask about it.

    Raises:
        VideoError: The video cannot be read, or the clip holds none of it.
    """
    video = open_video(question.video_path, decoder, question.frame_rate)
    has_times = question.clip or question.evidence or question.subtitles or question.usable_duration_s
    if video.is_folder and has_times and question.frame_rate is None:
        cause = f"it is a folder of frames, and question {question.id} has times in seconds but no frame rate"
        raise unreadable(question.video_path, cause, "Give the question a frame_rate, in pictures per second")
    if question.clip is None:
        return video
    return video.clip(*question.clip)
