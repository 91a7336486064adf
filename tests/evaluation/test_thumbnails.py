import base64
import io

import numpy as np
from clips import index_of, picture
from foveate.env import Question, write_video
from foveate.evaluation.report.thumbnails import thumbnails
from foveate.tasks import question_record
from PIL import Image


def test_thumbnails_show_what_the_policy_saw_of_a_clip_a_folder_and_a_still(tmp_path):
    write_video(tmp_path / "a.mp4", map(picture, range(12)), 2)
    for index in range(12):
        Image.fromarray(picture(index)).save(tmp_path / f"{index}.jpg")
    footage = [
        {"video_path": str(tmp_path / "a.mp4"), "clip": (3, 5)},
        {"video_path": str(tmp_path), "clip": (1, float("inf")), "frame_rate": 3},
        {"video_path": str(tmp_path / "9.jpg")},
        {"video_path": str(tmp_path / "a.mp4"), "clip": (30, 50)},
    ]
    turns = [{"frame_times_s": [0, 1], "frame_regions": None}]
    questions = [question_record(Question(id="1", question="q", **fields)) for fields in footage]
    records = [{"question": question, "frames": 2, "turns": turns} for question in questions]
    *found, out_of_bounds = thumbnails(records, "pyav", seconds=600, limit=100)

    def index_in(jpeg):
        return index_of(np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg)))))

    assert [[index_in(jpeg) for _, jpeg in turn] for [turn] in found] == [[6, 8], [3, 6], [9, 9]]
    assert out_of_bounds is None
