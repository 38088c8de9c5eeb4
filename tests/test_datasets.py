import io
import json
import logging
import shutil
import zipfile
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from flamejax import InputError
from flamejax.data.datasets import Dataset, StoredImage, open_dataset
from flamejax.training import Run, Sampler, make_image_batches
from tests.helpers import write_photos

TABLE = "2\nSmiling Wearing_Hat \n0.png   1 -1\n1.png  -1  1\n"


@pytest.fixture
def dataset_directory(tmp_path):
    (write_photos(tmp_path / "data", 2) / "attributes.txt").write_text(TABLE)
    return tmp_path / "data"


def test_open_dataset_concatenates_directories_and_zips(dataset_directory, tmp_path):
    dataset = open_dataset(
        [dataset_directory, shutil.make_archive(tmp_path / "data", "zip", tmp_path, "data")], True
    )
    images = dataset.images(range(4), 8)
    np.testing.assert_array_equal(images[:2], images[2:])
    assert dataset.attribute("Smiling").tolist() == [True, False, True, False]
    write_photos(dataset_directory, 3)
    with pytest.raises(InputError, match=r"no row for 2\.png"):
        open_dataset([dataset_directory], True)


def test_batches_are_deterministic_and_oversample_labels(dataset_directory):
    dataset = open_dataset([dataset_directory], True)
    sample_batch = make_image_batches(
        Sampler(dataset, emphasise={"smiling": 3}), 4, Run(batch=400)
    ).draw
    batch = sample_batch(5)
    assert not np.array_equal(sample_batch(6)["images"], batch["images"])
    np.testing.assert_array_equal(sample_batch(5)["images"], batch["images"])
    smiling, first = batch["images"][batch["labels"]["smiling"] == 1], dataset.images([0], 4)
    assert len(smiling) == pytest.approx(300, abs=25)
    plain, mirrored = ((smiling == x).all((1, 2, 3)).mean() for x in (first, first[:, :, ::-1]))
    assert (plain, plain + mirrored) == pytest.approx((0.5, 1), abs=0.08)


@pytest.mark.parametrize(("limit", "read_count"), [(2 * 4 * 4 * 3, 2), (2 * 4 * 4 * 3 - 1, 40)])
def test_dataset_within_cache_limit_is_decoded_once(
    dataset_directory, monkeypatch, limit, read_count
):
    monkeypatch.setattr("flamejax.training.batches._MAX_CACHE_BYTES", limit)
    read = mock.Mock(side_effect=(dataset_directory / "0.png").read_bytes)
    dataset = Dataset([StoredImage(name, read) for name in "ab"], {"smiling": [True, False]})
    sample_batch = make_image_batches(dataset, 4, Run(batch=20), labelled=False).draw
    np.testing.assert_equal(sample_batch(0), sample_batch(0))
    assert (read.call_count, sample_batch(0)["labels"]) == (read_count, {})


def test_corrupt_image_is_logged_once_and_replaced_deterministically(dataset_directory, caplog):
    (dataset_directory / "1.png").write_bytes((dataset_directory / "1.png").read_bytes()[:99])
    (write_photos(dataset_directory / "more", 3, seed=1) / "2.png").write_bytes(b"")
    first, resumed = (
        make_image_batches(open_dataset(dataset_directory), 4, Run(batch=40)) for _ in range(2)
    )
    batches = [first.draw(step)["images"] for step in range(2)]
    assert sorted("1.png" in text for text in caplog.messages) == [False, True]
    np.testing.assert_array_equal(resumed.draw(1)["images"], batches[1])
    (dataset_directory / "0.png").write_bytes(b"")
    with pytest.raises(InputError, match="Most of the images cannot be read"):
        make_image_batches(open_dataset(dataset_directory), 4, Run()).draw(0)


def test_dataset_accepts_images_arrays_and_paths(dataset_directory):
    photos, expected = (
        [Image.open(dataset_directory / f"{n}.png") for n in (0, 1)],
        open_dataset(dataset_directory),
    )
    for source in (photos, np.stack(photos), sorted(dataset_directory.glob("*.png"))):
        np.testing.assert_array_equal(Dataset(source).images([0, 1], 8), expected.images([0, 1], 8))
        assert Dataset(source).digest() != Dataset(source[::-1]).digest()
    with pytest.raises(InputError, match="to_image converts"):
        make_image_batches(Dataset(expected.images([0, 1], 8)), 8, Run()).draw(0)
    with pytest.raises(InputError, match="one value per photo"):
        Dataset(photos, {"smiling": [True]})


def test_open_dataset_skips_masks_and_follows_symlinks(tmp_path, caplog):
    root = write_photos(tmp_path / "all/CelebAMask/img", 2).parent
    write_photos(root / "wearing_masks", 1)
    (root / "mask-anno").mkdir()
    for name in ("mask-anno/0_hair.png", "mask-anno/0_skin.png", "img/1_mask.png"):
        Image.new("L", (8, 8)).save(root / name)
    (root / "linked").symlink_to(write_photos(tmp_path / "elsewhere", 4))
    (root / "again").symlink_to(root / "img")
    (root / "img/loop").symlink_to(root)
    (root / "gone").symlink_to(tmp_path / "nothing")
    with caplog.at_level(logging.INFO):
        assert len(open_dataset(root.parent)) == 7
    for message in ("Skipping 3 masks", "gone: it is a broken symlink", "Found 7 images"):
        assert message in caplog.text
    assert len(open_dataset(root / "mask-anno")) == 2


@pytest.mark.parametrize(
    ("directory", "expected_count"),
    [
        *((name, 2) for name in ("cannon", "damask", "segway", "parsley", "labelled")),
        *((name, 1) for name in ("Annotations", "SegmentationClass", "faceMasks", "gt_seg")),
    ],
)
def test_mask_directory_is_recognized_by_whole_word(tmp_path, directory, expected_count):
    for name in (directory, "tree"):
        (tmp_path / "label" / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "label" / name / "0.png")
    assert len(open_dataset(tmp_path)) == expected_count


def test_files_that_resemble_label_tables_are_ignored(dataset_directory):
    (dataset_directory / "~$labels.csv").write_bytes(b"\x05\xff\x00")
    (dataset_directory / "ATTRIBUTION.txt").write_text("0.png by Ann 1\n")
    (dataset_directory / "label_names.txt").write_text("0 smiling\n1 hat\n")
    assert open_dataset(dataset_directory, True).labels["smiling"].tolist() == [True, False]
    (dataset_directory / "labels.csv").write_text("file,x\n0.png,1\n1.png,0")
    with pytest.raises(InputError, match=r"has attributes\.txt and labels\.csv\.$"):
        open_dataset(dataset_directory, True)


@pytest.mark.parametrize("stored_name", ["e\u0301".encode(), "é".encode("cp437")])
def test_zip_names_without_utf8_flag_match_labels(dataset_directory, tmp_path, stored_name):
    placeholder, path = "Q" * len(stored_name) + ".png", tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(dataset_directory / "0.png", placeholder)
        archive.writestr("labels.csv", "file,x\né.png,1")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), stored_name + b".png"))
    assert open_dataset(path, True).labels["x"].tolist() == [True]


def test_nvidia_dataset_json_yields_one_hot_labels(tmp_path):
    def read_labels(entries):
        (tmp_path / "dataset.json").write_text(json.dumps({"labels": entries}))
        return {name: x.tolist() for name, x in open_dataset(tmp_path, True).labels.items()}

    write_photos(tmp_path / "00000", 2)
    expected = {"class_0": [False, True], "class_1": [True, False]}
    assert read_labels([["00000/1.png", 0], ["00000/0.png", 1]]) == expected
    assert read_labels([["00000/0.png", [0, 1]], ["00000/1.png", [1.0, 0]]]) == expected
    for entries, message in (
        (None, 'no "labels" list'),
        ([["00000/0.png", [0.3, 2]]], "neither class indices"),
        ([["00000/0.png", 0]], "no row for 00000/1.png"),
    ):
        with pytest.raises(InputError, match=message):
            read_labels(entries)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("data.mdb", "the LMDB file data.mdb. Extract its images"),
        ("ffhq-r08.tfrecords", "the TFRecord file"),
        ("a-train.array_record-00000-of-00001", "Use tfds:"),
        ("notes.txt", r"contains no images\.$"),
    ],
)
def test_source_without_images_error_names_its_format(tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path)


def test_concatenation_logs_dropped_labels(dataset_directory, tmp_path, caplog):
    table = write_photos(tmp_path / "other", 1) / "labels.csv"
    table.write_text("file,smiling,bald\n0.png,1,1")
    assert list(open_dataset([dataset_directory, table.parent], True).labels) == ["smiling"]
    assert "wearing_hat, bald" in caplog.text
    table.write_text("file,bald\n0.png,1")
    with pytest.raises(InputError, match="no label in common"):
        open_dataset([dataset_directory, table.parent], True)


@pytest.mark.parametrize(
    "table", ["0.jpg 0\r\n1.jpg 2\r\n\r\n", 'image_id,partition\n"0.jpg",0\n1.jpg,"2"\n']
)
def test_celeba_partition_table_defines_splits(dataset_directory, table):
    with pytest.raises(InputError, match="no split"):
        open_dataset([f"{dataset_directory}:test"])
    (dataset_directory / "list_eval_partition.txt").write_bytes(table.encode())

    def read_smiling(suffix, default_split=None):
        return (
            open_dataset([f"{dataset_directory}{suffix}"], True, default_split)
            .labels["smiling"]
            .tolist()
        )

    assert read_smiling("") == read_smiling(":train+test") == [True, False]
    assert read_smiling("", "train+validation") == [True]
    assert read_smiling(":TEST", "train") == [False]
    with pytest.raises(InputError, match="Did you mean 'test'"):
        read_smiling(":tset")


def test_celeba_crops_are_realigned_to_ffhq(tmp_path):
    image = Image.new("RGB", (178, 218))
    for x in (69, 108):
        image.paste("white", (x - 2, 110, x + 3, 114))  # The eyes.
    image.save(tmp_path / "a.png")
    y, x = np.nonzero(open_dataset([tmp_path]).images([0], 128)[0, ..., 0] > 0)
    assert (x.mean(), x.std(), y.mean()) == pytest.approx((63.5, 16, 60), abs=1)


def test_open_dataset_reads_local_tfds_celeb_a(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    names = pytest.importorskip("tensorflow_datasets.datasets.celeb_a.celeb_a_dataset_builder")
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(218, 178, 3), encoding_format="jpeg"),
            "attributes": dict.fromkeys(names.ATTR_HEADINGS, np.bool_),
        }
    )
    directory, splits = tmp_path / "tfds", ("train", "validation", "test")
    directory.mkdir()
    identity = tfds.core.DatasetIdentity("celeb_a", names.Builder.VERSION, str(directory), __name__)
    info = tfds.core.DatasetInfo(builder=identity, features=features)
    writer = tfds.core.SequentialWriter(info, 10, file_format="array_record")
    writer.initialize_splits(list(splits))
    for index, split in enumerate(splits):
        path = write_photos(tmp_path / "files", 1, seed=index) / "0.png"
        Image.open(path).resize((178, 218)).save(photo := path.with_name(f"{index}.jpg"))
        path.unlink()
        labels = {name: name == "Smiling" and index == 1 for name in names.ATTR_HEADINGS}
        example = {"image": io.BytesIO(photo.read_bytes()), "attributes": labels}
        writer.add_examples({split: [example]})
    writer.close_all()

    dataset = open_dataset([f"tfds:{directory}"], labelled=True, split="train+validation")
    assert (len(dataset.labels), dataset.attribute("smiling").tolist()) == (40, [False, True])
    test, files = open_dataset([f"tfds:{directory}:test"]), open_dataset([tmp_path / "files"])
    np.testing.assert_array_equal(dataset.images([0, 1], 8), files.images([0, 1], 8))
    np.testing.assert_array_equal(test.images([0], 8), files.images([2], 8))


def test_deleted_image_raises_with_file_name(tmp_path):
    dataset = open_dataset([write_photos(tmp_path, 2)])
    (tmp_path / "1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png cannot be read"):
        dataset.images([1], 8)
