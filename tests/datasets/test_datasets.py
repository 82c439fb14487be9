import json
import unicodedata
import warnings

import numpy as np
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dffdm import datasets
from dffdm.datasets import _text
from dffdm.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::dffdm.datasets.DatasetWarning")

BOXES = [[10, 20, 50, 80], [100, 10, 120, 50]]
FILES = {
    "labels.jsonl": '{"file": "a.jpg", "width": 200, "height": 100, "faces": [{"box": [10, 20, 40, 60]}, '
    '{"box": [100, 10, 20, 40], "landmarks": null}]}\n{"file": "b.jpg", "faces": []}\n',
    "faces.csv": "file,x1,y1,x2,y2\na.jpg,10,20,50,80\na.jpg,100,10,120,50\nb.jpg,,,,\n",
    "annotations/instances_val.json": json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}, {"id": 8, "file_name": "b.jpg"}],
            "annotations": [
                {"image_id": 7, "category_id": 1, "bbox": [10, 20, 40, 60]},
                {"image_id": 7, "category_id": 1, "bbox": [100, 10, 20, 40]},
                {"image_id": 8, "category_id": 2, "bbox": [5, 5, 20, 20]},
            ],
            "categories": [{"id": 1, "name": "human face"}, {"id": 2, "name": "surface"}],
        }
    ),
    "Annotations/a.xml": "<annotation><filename>old name.jpg</filename>"
    + "".join(
        f"<object><name>face</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for x1, y1, x2, y2 in BOXES
    )
    + "</annotation>",
    "labels/a.txt": "0 0.15 0.5 0.2 0.6\n0 0.55 0.3 0.1 0.4\n",
    "split/wider_face_val_bbx_gt.txt": "a.jpg\n2\n10 20 40 60 0 0 0 0 0 0 \n100 10 20 40 2 0 0 0 0 0 \n"
    "b.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \n",
    "FDDB-folds/FDDB-fold-01-ellipseList.txt": "a\n2\n30 20 1.570796 30 50  1\n10 20 0 110 30  1\nb\n0\n",
    "images/ground_truth_bboxes.txt": "a.jpg 11 21 50 80\na.jpg 101 11 120 50\n",
}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_boxes(write_labels, name, encoding, newline):
    first, *rest = datasets.read(write_labels(name, FILES[name].replace("\n", newline), encoding))
    assert (first.file.name, first.width, first.height) == ("a.jpg", 200, 100)
    np.testing.assert_allclose(first.boxes, BOXES, atol=1e-3)
    assert np.isnan(first.landmarks).all() and first.landmarks.shape == (2, 5, 2) and not first.ignore.any()
    assert [other.boxes.shape for other in rest] == ([] if name.endswith(".xml") else [(0, 4)])


@pytest.mark.parametrize(
    ("contents", "encoding"),
    [
        ("file;x1;y1;x2;y2;who\r\na.jpg;10,5;20;50;80;Zoë\r\n;;;;;\r\n", "cp1252"),
        ("sep=;\nMy faces, 2nd try\n\nFile Name; X ;Y;W;H;who\n a.jpg ;10,500;20;39,5;60;Zoë\n", "utf-8-sig"),
        ("filename\twidth\theight\txmin\tymin\txmax\tymax\twho\na.jpg\t200\t100\t1.05E+01\t20\t50\t80\tZoë", "utf-16"),
        (',who,image,x,y,width,height,\n0,"Zoë",.\\a.jpg,"10,5",20,39.5,60.0,\n', "utf-8"),
    ],
)
def test_csv_accepts_spreadsheet_dialects(write_labels, contents, encoding):
    (image,) = datasets.read(write_labels("faces.csv", contents, encoding))
    assert (image.boxes.tolist(), image.labels) == ([[10.5, 20, 50, 80]], {"who": "Zoë"})


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("x.csv", "file,x1,y1,x2,y2\n\na.jpg,ten,2,30,40", "x.csv, line 3: x1 must be a number, not 'ten'"),
        ("x.csv", "file;x1;y1;x2;y2\na.jpg;1,234;2;30;40", "line 2: x1 is 1,234, whose separator"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,10,5,20,30,40", "line 2: 6 cells under 5 columns"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,10,,30,40", "line 2: a part of the box is missing"),
        ("x.csv", 'file,x1,y1,x2,y2,note\na.jpg,1,2,30,40,"oops\nb.jpg,1,2,30,40,', "line 2: .*quote"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,50,20,30,40", "line 2: .*negative size"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,0.1,0.2,0.3,0.4", "line 2: .*not normalized"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,500,20,530,40", "line 2: .*outside the image"),
        ("x.csv", "file,x1,y1,x2,y2\na.jpg,1,2,30,40\nc.jpg,1,2,30,40", "line 3: the image 'c.jpg' is not in"),
        ("x.csv", "file,width,height,x,y,w,h\na.jpg,100,200,1,2,30,40", "line 2: .*EXIF rotation"),
        ("x.csv", "file,x1,y1,x2\na.jpg,1,2,3", "a box needs the columns"),
        ("x.csv", "file,width,height,x1,y1,x3,y3\na.jpg,200,100,1,2,30,40", "a box needs the columns"),
        ("x.csv", "file,cx,cy,width,height\na.jpg,50,50,30,40", "a box needs the columns"),
        ("x.csv", "file,race\na.jpg,x", "it has no boxes"),
        ("x.csv", "a.jpg,1,2,30,40", "no header row"),
        ("x.csv", "file,x1,y1,x2,y2\n", "no images"),
        ("x.jsonl", '{"file": "a.jpg", "faces": []}\n{"file": "b.jpg", "fac', "x.jsonl, line 2: not valid JSON"),
        ("x.jsonl", '{"file": "a.jpg"}', "line 1: 'faces' is missing"),
        ("x.jsonl", '{"file": "a.jpg", "faces": [{"box": [1, 2, NaN, 4]}]}', "line 1: box must be 4 numbers"),
        ("x.jsonl", '{"file": "a.jpg", "faces": [{"box": [1, 2, 3, 4], "score": 1}]}', "boxes are corners"),
        ("x.jsonl", '{"file": "a.jpg", "faces": []}\n' * 2, "line 2: a.jpg is listed twice"),
        ("x.json", '{"images": [], "annotations": [{"image_id": 3}]}', r"annotations\[0\]: no image has the id 3"),
        ("x.json", "[" * 100_000, "x.json: malformed"),
        ("x.json", '{"images": [],\n"annotations": [}', "x.json, line 2: not valid JSON"),
        ("x.csv", "f\0i\0l\0e\0", "x.csv: not text, or UTF-16 without"),
        ("images/a.xml", "<annotation>\n<object>", "a.xml: .*line 2"),
        ("labels/a.txt", "0 .5 .5 .1 .1\n0 30 50 40 60", "a.txt, line 2: .*look like pixels"),
        ("labels/a.txt", "0 .5 .5 .1 .1\n1 .5 .5 .1 .1", r"its classes \(0, 1\).*--class"),
        ("x_bbx_gt.txt", "a.jpg\n3\n1 2 3 4\n", "line 2: the file ends after 1 of these 3"),
        ("notes.md", "", "found no labels"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_row_error_names_source_location(write_labels, name, contents, message):
    with pytest.raises(DataError, match=message):
        datasets.read(write_labels(name, contents))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("who", ["Ørjan €5", "é", "ÉÈ", "í"])
def test_text_encodings_round_trip(write_labels, who, encoding):
    lines = "".join(f'{{"file": "{name}.jpg", "who": "{who}", "faces": []}}\n' for name in "ab")
    for name, contents in {"x.csv": f"file,x,y,w,h,who\na.jpg,1,2,3,4,{who}\n", "x.json": lines}.items():
        assert datasets.read(write_labels(name, contents, encoding) / name)[0].labels == {"who": who}


@pytest.mark.parametrize(
    ("name", "contents", "missing"),
    [
        ("labels/a.txt", FILES["labels/a.txt"], "label file"),
        ("images/ground_truth_bboxes.txt", FILES["images/ground_truth_bboxes.txt"], "annotation"),
        ("x.json", FILES["annotations/instances_val.json"].replace('"image_id": 8', '"image_id": 7'), "annotation"),
    ],
    ids=["YOLO", "CMU+MIT", "COCO"],
)
def test_read_warns_of_unannotated_images(write_labels, name, contents, missing):
    with pytest.warns(datasets.DatasetWarning) as caught:
        datasets.read(write_labels(name, contents))
    expected = f"1 of 2 images have no {missing}, and count as background."
    assert [warning.filename for warning in caught if str(warning.message).endswith(expected)] == [__file__]


@pytest.mark.parametrize("name", ["labels.jsonl", "faces.csv", "Annotations/a.xml"])
def test_read_does_not_warn_of_explicit_negatives(write_labels, name):
    with warnings.catch_warnings(action="error"):
        datasets.read(write_labels(name, FILES[name]))


def test_each_image_gets_its_own_rows(write_labels):
    first = {"file": "a.jpg", "faces": [{"box": [1, 2, 3, 4]}, {"box": [5, 6, 0, 8]}]}
    second = {"file": "b.jpg", "faces": [{"box": [9, 8, 7, 6], "pose": [10, 20, 30], "landmarks": [[10, 11]] * 5}]}
    a, b = datasets.read(write_labels("labels.jsonl", f"{json.dumps(first)}\n{json.dumps(second)}"))
    assert (a.faces.tolist(), b.faces.tolist(), b.poses.tolist()) == ([[1, 2, 4, 6]], [[9, 8, 16, 14]], [[10, 20, 30]])
    assert np.isnan(a.poses).all() and np.isnan(a.landmarks).all() and (b.landmarks == (10, 11)).all()


def test_landmarks_flags_and_labels(write_labels):
    points = [[11, 21], [12, 22], [13, 23], [14, 24], [15, 25]]
    faces = [{"box": [10, 20, 40, 60], "landmarks": points, "by": "model"}, {"box": [1, 1, 5, 5], "ignore": True}]
    (image,) = datasets.read(
        write_labels("labels.jsonl", json.dumps({"file": "a.jpg", "slice": "dim", "faces": faces}))
    )
    assert (image.landmarks[0].tolist(), image.faces.tolist()) == (points, [[10, 20, 50, 80]])
    assert (image.labels, image.face_labels) == ({"slice": "dim"}, [{"by": "model"}, {}])


def test_yolo_landmarks_and_classes(write_labels):
    directory = write_labels("labels/a.txt", "1 .5 .5 .2 .2 .45 .45 .55 .45 .5 .5 -1 -1 -1 -1\n0 .5 .5 .9 .9")
    image = datasets.read(directory, classes=["1"])[0]
    np.testing.assert_allclose(image.landmarks, [[[90, 45], [110, 45], [100, 50], [np.nan] * 2, [np.nan] * 2]])
    write_labels("notes.json", "{}")
    write_labels("classes.txt", "person\nface\n")
    assert datasets.read(directory)[0].boxes.tolist() == image.boxes.tolist() == [[80, 40, 120, 60]]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("width,height,x0,y0,x1,y1", "200,100,10,20,50,80"),
        ("X0,Y0,X1,Y1", "10,20,50,80"),
        ("x0,y0,width,height", "10,20,40,60"),
        ("width,height,start_x,start_y,end_x,end_y", "200,100,10,20,50,80"),
    ],
)
def test_csv_accepts_corner_column_synonyms(write_labels, header, row):
    assert datasets.read(write_labels("x.csv", f"file,{header}\na.jpg,{row}"))[0].boxes.tolist() == BOXES[:1]


def write_classes(write_labels, *names):
    return write_labels("x.csv", "file,x1,y1,x2,y2,label\n" + "".join(f"a.jpg,1,2,30,40,{name}\n" for name in names))


@pytest.mark.parametrize("other", ["not face", "non-face", "no_face", "NotFace", "Not a face", "faceless", "surface"])
@pytest.mark.parametrize("face", ["face", "Human Face", "face_with_mask", "face_no_mask", "faces", "\uff46ace"])
def test_only_classes_that_are_faces_are_kept(write_labels, face, other):
    (image,) = datasets.read(write_classes(write_labels, other, face))
    assert [labels["class"] for labels in image.face_labels] == [face]


def test_single_class_is_kept_unless_named_non_face(write_labels):
    assert len(datasets.read(write_classes(write_labels, "hand"))[0].boxes) == 1
    assert len(datasets.read(write_classes(write_labels, "", "not face"))[0].boxes) == 1
    without_boxes = datasets.read_set(write_labels("x.csv", "file,label\na.jpg,face\nb.jpg,not face"))
    assert [image.file.name for image in without_boxes.pictures] == ["a.jpg"]


@pytest.mark.parametrize("ambiguous", ["dog face", "face mask", "face_shield"])
def test_ambiguous_class_requires_class_option(write_labels, ambiguous):
    directory = write_classes(write_labels, "face", ambiguous)
    with pytest.raises(DataError, match="--class"):
        datasets.read(directory)
    assert len(datasets.read(directory, ["face", ambiguous])[0].boxes) == 2


def test_csv_without_boxes_lists_positive_images(write_labels):
    dataset = datasets.read_set(write_labels("eyes.csv", "file,left_x,left_y,right_x,right_y\na.jpg,1,2,3,4"))
    assert not dataset.boxed
    assert dataset.pictures[0].landmarks[0, :2].tolist() == [[1, 2], [3, 4]]


def test_wider_reads_subsets_and_notes_missing_images(write_labels):
    name = "split/wider_face_val_bbx_gt.txt"
    directory = write_labels(name, FILES[name] + "absent.jpg\n1\n1 1 9 9 0 0 0 0 0 0\n")

    def make_cell_array(*items):
        array = np.empty((len(items), 1), object)
        for index, item in enumerate(items):
            array[index, 0] = item
        return array

    (directory / "ground_truth").mkdir()
    for subset, listed in (("easy", []), ("medium", [2]), ("hard", [1, 2])):
        lists = {
            "file_list": make_cell_array(make_cell_array("a", "b", "absent")),
            "gt_list": make_cell_array(make_cell_array(listed, [], [1])),
        }
        scipy.io.savemat(directory / f"ground_truth/wider_{subset}_val.mat", lists)
    dataset = datasets.read_set(directory)
    lists = [[face[subset] for subset in ("easy", "medium", "hard")] for face in dataset.pictures[0].face_labels]
    assert lists == [[False, False, True], [False, True, True]]
    assert "Only 2 of the dataset's 3,226 images" in dataset.notes[0]


def test_image_name_matches_across_unicode_forms_and_separators(write_labels, tmp_path):
    (tmp_path / "images/a.jpg").rename(tmp_path / "images/é.jpg")
    directory = write_labels("x.csv", unicodedata.normalize("NFD", "file,x,y,w,h\nimages\\é.jpg,1,2,30,40"))
    assert datasets.read(directory)[0].pixels().shape == (100, 200, 3)


def test_pixels_rejects_wrong_stated_size(write_labels):
    (image,) = datasets.read(
        write_labels("labels.jsonl", '{"file": "a.jpg", "width": 400, "height": 200, "faces": []}')
    )
    with pytest.raises(DataError, match=r"is 200x100 .* for 400x200"):
        image.pixels()


def test_two_label_files_are_ambiguous(write_labels):
    write_labels("train.csv", FILES["faces.csv"])
    with pytest.raises(DataError, match="several label files"):
        datasets.read(write_labels("test.csv", FILES["faces.csv"]))


def test_oversized_label_file_is_rejected(tmp_path):
    with (tmp_path / "x.csv").open("wb") as file:
        file.truncate(_text.MAX_LABEL_BYTES + 1)
    with pytest.raises(DataError, match="limit of 1024 MiB"):
        datasets.read(tmp_path)


@pytest.mark.parametrize("name", FILES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(offset=st.integers(0, 10**6), length=st.integers(0, 6), insertion=st.text('01.,-e"[]{}<>/\n \0é', max_size=4))
def test_corrupt_file_gives_valid_boxes_or_data_error(write_labels, name, offset, length, insertion):
    offset %= len(FILES[name])
    try:
        images = datasets.read(write_labels(name, FILES[name][:offset] + insertion + FILES[name][offset + length :]))
    except DataError:
        return
    for image in images:
        assert np.isfinite(image.boxes).all() and (image.faces[:, 2:] >= image.faces[:, :2]).all()
