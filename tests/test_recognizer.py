import hashlib
import io
import pickle
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest
from camera_buffers import rgb_to_buffer
from PIL import Image, ImageFilter
from synthetic_recognizers import write_recognizer, write_sface_architecture

import dffdm
from dffdm import recognizer as recognizer_module
from dffdm.recognizer import FaceVerifier


@pytest.fixture
def model(tmp_path):
    return write_recognizer(tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def pair(astronaut, hopper):
    pixels = np.hstack([astronaut[:400, 50:400], hopper[:400, 80:430]])
    faces = dffdm.detect(pixels)
    assert len(faces) == 2
    return pixels, faces


def run_onnx_runtime(model, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {"input": np.float32(inputs).transpose(0, 3, 1, 2)})[0].reshape(len(inputs), -1)


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("size", [(112, 112), (96, 112), (160, 160)])
@pytest.mark.parametrize(("color", "order"), [("rgb", [0, 1, 2]), ("bgr", [2, 1, 0])])
def test_embeddings_match_onnx_runtime(tmp_path, pair, size, color, order):
    model, (pixels, faces) = write_recognizer(tmp_path / "model.onnx", size), pair
    mean, std = (100, 120, 140), (50, 60, 70)
    vectors = dffdm.Recognizer(model, mean=mean, std=std, color=color)(pixels, faces)
    inputs = (np.array([face.align(pixels, size)[..., order] for face in faces], float) - mean) / std
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, normalize(run_onnx_runtime(model, inputs)), atol=1e-4)


@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_image_and_model_channel_orders_are_independent(model, pair, color):
    recognizer, (pixels, faces), file = dffdm.Recognizer(model, color=color), pair, io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    expected = recognizer(pixels, faces)
    assert np.array_equal(recognizer(pixels[..., ::-1].copy(), faces, color="bgr"), expected)
    assert np.array_equal(recognizer(file, faces), expected)


def test_camera_buffers_and_pyav_frames(model, pair):
    recognizer, (pixels, faces) = dffdm.Recognizer(model, color="bgr"), pair
    expected, buffer = recognizer(pixels, faces), rgb_to_buffer(pixels, "nv12")
    np.testing.assert_allclose(recognizer(buffer, faces, color="nv12"), expected, atol=0.01)
    np.testing.assert_allclose(recognizer(av.VideoFrame.from_ndarray(buffer, "nv12"), faces), expected, atol=0.01)
    with pytest.raises(dffdm.ImageError, match="nv12"):
        recognizer(buffer, faces)


@pytest.mark.parametrize("shift", ["Sub", "Add"])
def test_input_is_normalized_once_by_default(tmp_path, model, pair, shift):
    expected = dffdm.Recognizer(model, mean=127.5, std=128)(*pair)
    scaling = write_recognizer(tmp_path / "scaling.onnx", shift=shift)
    for recognizer in dffdm.Recognizer(model), dffdm.Recognizer(scaling), dffdm.Recognizer(scaling, mean=0, std=1):
        np.testing.assert_allclose(recognizer(*pair), expected, atol=1e-4)


def test_mirror_adds_flipped_embedding(model, pair):
    pixels, faces = pair
    inputs = (np.array([face.align(pixels) for face in faces]) - 127.5) / 128
    expected = normalize(run_onnx_runtime(model, inputs) + run_onnx_runtime(model, inputs[:, :, ::-1]))
    np.testing.assert_allclose(dffdm.Recognizer(model, mirror=True)(pixels, faces), expected, atol=1e-4)


def test_no_face_one_face_and_pickling(model, pair):
    recognizer, (pixels, faces) = dffdm.Recognizer(model), pair
    assert recognizer(pixels, faces[:0]).shape == (0, 64)
    with pytest.raises(ValueError, match="no face"):
        recognizer(pixels, faces[:0].largest)
    assert np.array_equal(pickle.loads(pickle.dumps(recognizer))(pixels, faces[1]), recognizer(pixels, faces)[1])


def test_size_sets_dynamic_input_size(tmp_path, model):
    assert dffdm.Recognizer(write_recognizer(tmp_path / "a.onnx", open_size=True)).size == (112, 112)
    narrow = write_recognizer(tmp_path / "b.onnx", (96, 112), open_size=True)
    assert dffdm.Recognizer(narrow, size=(96, 112)).size == (96, 112)
    with pytest.raises(dffdm.ModelError, match=r"b\.onnx: .*one vector"):
        dffdm.Recognizer(narrow, size=128)
    with pytest.raises(ValueError, match=r"\(112, 112\), not \(96, 112\)"):
        dffdm.Recognizer(model, size=(96, 112))


@pytest.mark.parametrize("arguments", [{"std": 0}, {"mean": (1, 2)}, {"mean": np.nan}, {"color": "nv12"}])
def test_invalid_argument_raises(model, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        dffdm.Recognizer(model, **arguments)


def test_invalid_model_raises(tmp_path):
    with pytest.raises(dffdm.ModelError, match=r"gray\.onnx: .*three channels"):
        dffdm.Recognizer(write_recognizer(tmp_path / "gray.onnx", channels=1))
    with pytest.raises(dffdm.ModelError, match=r"gone\.onnx: no such file"):
        dffdm.Recognizer(tmp_path / "gone.onnx")


SFACE_FILENAME = "face_recognition_sface_2021dec.onnx"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(self.server.content).hexdigest())
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A loopback hub, which serves a network of SFace's architecture whose checksum is the expected one."""
    from huggingface_hub import constants

    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.paths, server.status = [], 200
        server.content = write_sface_architecture(tmp_path / "served.onnx").read_bytes()
        sface = recognizer_module._HUB_MODELS["sface"]._replace(sha256=hashlib.sha256(server.content).hexdigest())
        monkeypatch.setitem(recognizer_module._HUB_MODELS, "sface", sface)
        monkeypatch.setattr(recognizer_module, "get_cache_directory", lambda _name: tmp_path)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_sface_is_downloaded_once_and_takes_unscaled_rgb(hub, pair, tmp_path):
    recognizer, (pixels, faces) = dffdm.Recognizer("sface"), pair
    assert (recognizer.threshold, recognizer.dimensions) == (0.363, 128)
    assert set(hub.paths) == {f"/opencv/face_recognition_sface/resolve/main/{SFACE_FILENAME}"}
    hub.paths.clear()
    actual = dffdm.Recognizer("sface")(pixels, faces[:1])
    assert not hub.paths
    expected = run_onnx_runtime(tmp_path / "served.onnx", [faces[0].align(pixels)])
    np.testing.assert_allclose(actual, normalize(expected), atol=1e-4)


def test_sface_with_wrong_checksum_is_rejected(hub):
    hub.content = hub.content[:-1] + b"x"
    with pytest.raises(dffdm.ModelError, match="SHA-256"):
        dffdm.Recognizer("sface")


@pytest.mark.parametrize("failure", ["offline", "forbidden"])
def test_download_error_names_url_and_destination(hub, failure, tmp_path, monkeypatch):
    hub.status = 403
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", failure == "offline")
    with pytest.raises(dffdm.ModelError, match=f"https://huggingface.co/opencv/.*/{SFACE_FILENAME} and save") as caught:
        dffdm.Recognizer("sface")
    assert str(caught.value).endswith(str(tmp_path / SFACE_FILENAME))
    (tmp_path / SFACE_FILENAME).write_bytes(hub.content)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert dffdm.Recognizer("sface").dimensions == 128


def test_threshold_of_model_file(model):
    assert dffdm.Recognizer(model).threshold == 0.5
    assert dffdm.Recognizer(model, threshold=0.7).threshold == 0.7
    with pytest.raises(ValueError, match="threshold"):
        dffdm.Recognizer(model, threshold=float("nan"))


@pytest.mark.parametrize("details", [False, True])
def test_verifier_returns_match_mismatch_and_undecidable(model, pair, hopper, details):
    verifier = pickle.loads(pickle.dumps(FaceVerifier(dffdm.Recognizer(model, threshold=0.75), [hopper])))
    pixels = pair[0]
    astronaut_face, hopper_face = sorted(dffdm.detect(pixels, details=details), key=lambda face: face.box[0])
    assert verifier.verify_face(pixels, astronaut_face) == "mismatch"
    assert verifier.verify_face(pixels, hopper_face) == "match"
    assert verifier.verify_face(pixels[::2, ::2, ::-1], hopper_face, color="bgr") == "match"
    blurred = Image.fromarray(hopper).filter(ImageFilter.GaussianBlur(9))
    assert verifier.verify_face(blurred, dffdm.detect(blurred, details=details)[0]) == "undecidable"


def test_enrollment_rejects_unusable_photos(model, pair, hopper):
    recognizer, blurred = dffdm.Recognizer(model), Image.fromarray(hopper).filter(ImageFilter.GaussianBlur(9))
    for photo, message in (pair[0], "has 2"), (np.zeros_like(hopper), "has 0"), (blurred, "quality is 0"):
        with pytest.raises(dffdm.ImageError, match=rf"photos\[1\].*{message}"):
            FaceVerifier(recognizer, [hopper, photo])
    with pytest.raises(ValueError, match="list"):
        FaceVerifier(recognizer, "me.jpg")


def test_repr_shows_size_dimensions_and_threshold(model):
    assert repr(dffdm.Recognizer(model)) == "<Recognizer: size=(112, 112), dimensions=64, threshold=0.5>"


def test_face_argument_of_wrong_type_raises(model, pair, hopper):
    recognizer, (pixels, faces) = dffdm.Recognizer(model), pair
    verifier = FaceVerifier(recognizer, [hopper])
    with pytest.raises(ValueError, match="no face"):
        verifier.verify_face(pixels, faces[:0].largest)
    with pytest.raises(TypeError, match=r"expected a Face.*not Faces"):
        verifier.verify_face(pixels, faces)
    with pytest.raises(TypeError, match=r"expected a Face.*not ndarray"):
        recognizer(pixels, faces.boxes)
