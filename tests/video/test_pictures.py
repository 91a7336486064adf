import pickle
import random
import struct

import numpy as np
import pytest
from clips import MARK, SIZE, index_of, mark_of, picture
from foveate.env import Frame, Video, VideoError
from foveate.video.folders import is_video, picture_names
from foveate.video.reader import open_video
from PIL import ExifTags, Image, ImageCms

STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def write_frames(folder, names):
    for index, name in enumerate(names):
        Image.fromarray(picture(index)).save(folder / name)
    return folder


def pixels_of(path):
    return Video(path).frames_at([0])[0]


@pytest.mark.parametrize(
    "names",
    [
        [f"{i:05}.jpg" for i in range(1, 13)],
        [f"frame{i}.png" for i in range(12)],
        ["Shot 2 (9).JPG", "shot 2 (10).jpeg", "Shot 10 (1).webp"],
        ["0.0.jpg", "0.25.jpg", "0.5.jpg", "2.jpg", "10.0.jpg"],
    ],
)
def test_a_folder_plays_in_natural_order(names, tmp_path):
    write_frames(tmp_path, names)
    for litter in ("._" + names[0], ".DS_Store", "Thumbs.db", "labels.json"):
        (tmp_path / litter).write_text("not a picture")
    video = pickle.loads(pickle.dumps(Video(tmp_path)))
    assert (picture_names(tmp_path), video.duration_s, video.size) == (names, len(names), SIZE)
    assert [index_of(image) for image in video.frames_at(range(len(names)))] == list(range(len(names)))


def test_picture_i_is_on_screen_from_i_over_the_frame_rate(tmp_path):
    write_frames(tmp_path, [f"{i}.png" for i in range(40)])
    rng = random.Random(0)
    for rate in (0.2, 3, 29.97, *(rng.uniform(0.1, 60) for _ in range(5))):
        video = Video(tmp_path, frame_rate=rate)
        indices = rng.choices(range(40), k=6)
        frames = video.timed_frames_at([(i + rng.choice([0, 0.9])) / rate for i in indices])
        assert [(time_s, index_of(image)) for time_s, image in frames] == [(i / rate, i) for i in indices]
        assert [index_of(image) for image in video.frames_at([-1, 40 / rate, 1e9])] == [0, 39, 39]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_a_still_is_upright(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(picture(5)).transpose(STORED_AS[orientation]).save(path := tmp_path / f"a.{suffix}", exif=exif)
    image = pixels_of(path)
    assert Video(path).size == image.shape[1::-1] == SIZE
    assert index_of(image) == 5 and mark_of(image) == pytest.approx(MARK, abs=7)


def test_pictures_of_other_modes_look_as_in_a_viewer(tmp_path):
    palette = Image.new("P", (8, 8), 0)
    palette.info["transparency"] = 0
    cases = {
        "clear.png": (Image.new("RGBA", (8, 8), (9, 200, 9, 0)), (255, 255, 255)),
        "half_clear.png": (Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
        "palette.png": (palette, (255, 255, 255)),
        "16_bit.png": (Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        "grey.jpg": (Image.new("L", (8, 8), 90), (90, 90, 90)),
        "cmyk.jpg": (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), (0, 255, 255)),
    }
    for name, (image, expected) in cases.items():
        image.save(tmp_path / name)
        assert pixels_of(tmp_path / name)[4, 4].tolist() == pytest.approx(expected, abs=1), name


def test_a_colour_profile_is_applied_unless_it_is_broken(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    for profile, expected in {red_and_blue_swapped: MARK[::-1], srgb: MARK, struct.pack("40x"): MARK}.items():
        Image.new("RGB", (8, 8), MARK).save(tmp_path / "a.png", icc_profile=profile)
        assert pixels_of(tmp_path / "a.png")[4, 4].tolist() == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("suffix", ["png", "gif", "webp"])
def test_an_animation_is_a_video_file(suffix, tmp_path):
    first, *later = [Image.fromarray(picture(index)) for index in range(4)]
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=later, duration=500, loop=0)
    video = Video(tmp_path / f"a.{suffix}")
    assert (video.duration_s, video.size) == (2, SIZE)
    assert [index_of(video.frames_at([time_s])[0]) for time_s in (0, 0.5, 1.2, 1.9)] == [0, 1, 2, 3]


def test_pictures_keep_their_own_sizes_and_a_damaged_one_fails_alone(tmp_path):
    write_frames(tmp_path, ["0.jpg", "1.jpg", "2.jpg"])
    Image.fromarray(picture(1, (64, 96))).save(tmp_path / "1.jpg")
    (tmp_path / "2.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:50])
    frames = [Frame(Video(tmp_path), time_s) for time_s in range(3)]
    assert [frame.size for frame in frames] == [SIZE, (64, 96), SIZE]
    assert frames[1].pixels().shape == (96, 64, 3)
    with pytest.raises(VideoError, match=r"2\.jpg: the image is damaged"):
        frames[2].pixels()


def test_what_is_not_one_series_of_pictures_is_refused(tmp_path):
    assert not is_video(tmp_path) and not is_video(tmp_path / "absent")
    write_frames(tmp_path, ["img_00001.jpg", "flow_x_00001.jpg"])
    assert is_video(tmp_path) and is_video(tmp_path / "img_00001.jpg")
    with pytest.raises(VideoError, match=r"flow_x_00001\.jpg and img_00001\.jpg .* several series"):
        Video(tmp_path)
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(VideoError, match="convert it to JPEG"):
        Video(tmp_path / "IMG_1.HEIC")


def test_a_folder_is_opened_again_when_a_picture_is_rewritten(tmp_path):
    before = open_video(str(write_frames(tmp_path, ["0.png", "1.png"])), "pyav")
    assert open_video(str(tmp_path), "pyav") is before
    Image.fromarray(picture(9, (64, 96))).save(tmp_path / "1.png")
    after = Frame(open_video(str(tmp_path), "pyav"), 1)
    assert after != Frame(before, 1) and after.size == (64, 96)


def test_a_cover_among_numbered_frames_is_not_shown_as_one(tmp_path):
    for name in ("cover.jpg", "frame_1.jpg", "frame_2.jpg"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    with pytest.raises(VideoError, match=r"cover\.jpg has no number"):
        Video(tmp_path)
