"""Read frames and subtitles from video files. Nothing here imports torch."""
