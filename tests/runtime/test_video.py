"""Video files, and streams from a server on the loopback address."""

import csv
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest

from calibrate import calibrate
from runtime import Detector, InputError
from runtime.inputs import data, video
from runtime.inputs.data import open_data
from runtime.inputs.recipes import as_picture
from tests.pictures import stripes

FRAMES = stripes(60, 5, side=32)[0]


def write(path, frames=FRAMES, codec="ffv1", pixels="bgr0", options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=10)
        coder = stream.codec_context
        coder.height, coder.width, coder.pix_fmt = *frames.shape[1:3], pixels
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def pictures(path):
    return np.stack([as_picture(sample.source, None) for sample in open_data(path).samples])


def test_each_frame_gets_its_verdict_number_and_time(calibrated, tmp_path, command):
    path, expected = write(tmp_path / "line.mkv"), Detector(calibrated).detect_batch(FRAMES)
    status, out, _ = command("runtime", calibrated, path, "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0 and rows[7]["image"] == f"{path}[7]"
    assert [(int(r["frame"]), float(r["time"])) for r in rows] == [(n, n / 10) for n in range(60)]
    assert [float(row["score"]) for row in rows] == pytest.approx(expected.score, abs=1e-4)
    row = json.loads(command("runtime", calibrated, path, "--format", "jsonl")[1].splitlines()[12])
    assert (row["frame"], row["time"]) == (12, 1.2)
    assert command("runtime", calibrated, path)[1].splitlines()[-1].endswith("[59]  0:00:05.90")


@pytest.mark.parametrize("colour_range", [1, 2], ids=["limited", "full"])
def test_an_hd_videos_colours_are_read_as_it_states_them(tmp_path, colour_range):
    green = np.full((32, 32, 3), [30, 200, 60], np.uint8)
    frame = av.VideoFrame.from_ndarray(green, "rgb24").reformat(
        format="yuv420p", dst_colorspace="itu709", dst_color_range=colour_range
    )
    with av.open(str(tmp_path / "hd.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0"})
        stream.codec_context.width = stream.codec_context.height = 32
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, colour_range
        container.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(pictures(tmp_path / "hd.mp4")[0] - green.astype(int)).max() <= 3


def test_a_phones_video_is_turned_upright(tmp_path):
    path = write(tmp_path / "a.mov", FRAMES[:2, :20], "png", "rgb24")
    # The track's matrix, in 16.16 fixed point, as a phone that is held upright writes it.
    content = path.read_bytes()
    matrix = content.index(b"tkhd") + 44
    clockwise = np.array([0, 1, 0, -1, 0], ">i4") * 65536
    path.write_bytes(content[:matrix] + clockwise.astype(">i4").tobytes() + content[matrix + 20 :])
    assert np.array_equal(pictures(path), np.rot90(FRAMES[:2, :20], -1, axes=(1, 2)))


def test_a_long_video_is_sampled_for_calibration_but_scored_whole(network, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_SAMPLED_FRAMES", 70)
    path = write(tmp_path / "long.mkv", stripes(200, 1)[0])
    assert [sample.moment.frame for sample in open_data(path).samples] == list(range(0, 200, 3))
    result = calibrate(network, path, scorer="energy", keep_normalisation=True)
    assert result.images == 67 and len(list(Detector(result.standalone).scan(path))) == 200


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "ffv1", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_a_cut_off_video_gives_its_frames_and_says_so(calibrated, tmp_path, name, codec, options):
    pixels = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    path = write(tmp_path / name, FRAMES, codec, pixels, options)
    assert all(not isinstance(row, str) for _, row in Detector(calibrated).scan(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    *frames, (_, last) = Detector(calibrated).scan(path)
    assert 20 < len(frames) < 50 and all(not isinstance(row, str) for _, row in frames)
    assert "cut off" in last


def test_sound_neither_hides_a_cut_nor_passes_for_one(calibrated, tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        picture, sound = (
            container.add_stream("ffv1", rate=10),
            container.add_stream("pcm_s16le", 8000),
        )
        picture.codec_context.width = picture.codec_context.height = 32
        # The sound goes on for two seconds after the last frame.
        for tenth in range(80):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 1600), np.int16), layout="stereo")
            silence.sample_rate, silence.pts = 8000, 800 * tenth
            container.mux(sound.encode(silence))
            if tenth < len(FRAMES):
                container.mux(picture.encode(av.VideoFrame.from_ndarray(FRAMES[tenth], "rgb24")))
        container.mux(picture.encode())
    assert not any(isinstance(row, str) for _, row in Detector(calibrated).scan(path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut off" in list(Detector(calibrated).scan(path))[-1][1]


def test_time_goes_on_where_recordings_were_joined(tmp_path):
    path = write(tmp_path / "a.ts", FRAMES, "libx264", "yuv420p")
    path.write_bytes(path.read_bytes() * 2)
    times = [sample.moment.time for sample in open_data(path).samples if sample.moment]
    assert times == pytest.approx(np.arange(120) / 10)


def test_what_is_no_video_is_refused(tmp_path):
    path = write(tmp_path / "a.mp4", FRAMES, "libx264", "yuv420p")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="has no index"):
        open_data(path)
    with pytest.raises(InputError, match="is no stream"):
        open_data("ftp://127.0.0.1/a.mp4")


@contextmanager
def serving(content, stall):
    asked, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            if not stall:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
            if stall:
                done.wait(60)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", asked
        done.set()
        server.shutdown()


@pytest.mark.parametrize("stall", [False, True])
def test_a_stream_is_scored_until_it_ends_or_stalls(
    calibrated, tmp_path, command, monkeypatch, stall
):
    monkeypatch.setattr(video, "STALL_SECONDS", 1)
    with serving(write(tmp_path / "a.mkv").read_bytes(), stall) as (address, _):
        status, out, err = command(
            "runtime", calibrated, f"http://me:secret@{address}/secret?me=a@b&key=secret"
        )
    assert f"http://{address}[40]" in out and "secret" not in out + err
    assert (status, "it sent nothing for 1 seconds" in out) == (int(stall), stall)


def test_a_file_cannot_make_us_fetch_an_address(tmp_path):
    with serving(b"", stall=False) as (address, asked):
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{address}/a.ts\n"
        (tmp_path / "a.mp4").write_text(playlist + "#EXT-X-ENDLIST\n")
        with pytest.raises(InputError):
            open_data(tmp_path / "a.mp4")
    assert asked == []


def test_a_url_in_place_of_the_network_is_not_repeated(calibrated, command):
    status, out, err = command("runtime", "rtsp://admin:secret@127.0.0.1/door", calibrated)
    assert status == 1 and "A URL stands" in err and "secret" not in out + err
