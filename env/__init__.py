"""Videos, questions, the reply protocol and the Gymnasium environment. Nothing here imports torch."""

from .config import EnvConfig
from .errors import InputError
from .observation import Frame, Observation, TokenCost
from .protocol import Action, Answer, Call, Invalid
from .question import Question
from .video import Video, VideoError, write_video
from .video_env import VideoEnv

__all__ = [
    "Action",
    "Answer",
    "Call",
    "EnvConfig",
    "Frame",
    "InputError",
    "Invalid",
    "Observation",
    "Question",
    "TokenCost",
    "Video",
    "VideoEnv",
    "VideoError",
    "write_video",
]
