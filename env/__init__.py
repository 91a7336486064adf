"""Videos, questions, the reply protocol and the Gymnasium environment. Nothing here imports torch."""

from .config import EnvConfig
from .errors import InputError
from .json_tool import BadArgumentError, JsonTool, Query
from .memory import MEMORIES
from .observation import Frame, Observation, TokenCost
from .protocol import Action, Answer, Call, Invalid
from .question import Question
from .tools import TOOLS
from .video import Video, VideoError, write_video
from .video_env import VideoEnv

__all__ = [
    "MEMORIES",
    "TOOLS",
    "Action",
    "Answer",
    "BadArgumentError",
    "Call",
    "EnvConfig",
    "Frame",
    "InputError",
    "Invalid",
    "JsonTool",
    "Observation",
    "Query",
    "Question",
    "TokenCost",
    "Video",
    "VideoEnv",
    "VideoError",
    "write_video",
]
