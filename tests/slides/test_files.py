"""Slides that are several files."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from qcnet.core.errors import SlideError
from qcnet.slides.files import slide_files
from qcnet.slides.reader import Slide
from qcnet.study.manifest import listed_slides

RGB = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
DICOM_FILES = {
    "c": ("ORIGINAL", "VOLUME", "NONE", 1),
    "a": ("DERIVED", "VOLUME", "RESAMPLED", 2),
    "b": ("ORIGINAL", "LABEL", "NONE", 1),
}


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_series(folder, prefix=""):
    """A base, a reduced level and a label, whose names do not tell which is which."""
    folder.mkdir(parents=True, exist_ok=True)
    series = uid.generate_uid(entropy_srcs=[str(folder), prefix])
    for name, (origin, flavour, sampling, step) in DICOM_FILES.items():
        pixels = np.ascontiguousarray(RGB[::step, ::step])
        spacing = item(PixelSpacing=[0.00025 * step] * 2)
        dataset = item(
            ImageType=[origin, "PRIMARY", flavour, sampling],
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            SeriesInstanceUID=series,
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixRows=pixels.shape[0],
            TotalPixelMatrixColumns=pixels.shape[1],
            TotalPixelMatrixFocalPlanes=1,
            SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[spacing])],
        )
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(pixels, "RGB", 8)
        dataset.NumberOfFrames = 1
        dataset.save_as(folder / f"{prefix}{name}.dcm", enforce_file_format=True)
    return folder


def ids(*inputs, **options):
    return {entry.id: entry.path.name for entry in listed_slides(inputs, **options)}


def test_a_dicom_series_is_one_slide_however_it_is_given(tmp_path, capsys):
    folder = write_series(tmp_path / "1.2.840")
    (tmp_path / "m.csv").write_text("slide\n1.2.840\n")
    expected = {"1.2.840": "c.dcm"}
    assert ids(folder) == ids(*folder.iterdir()) == ids(tmp_path / "m.csv") == expected
    assert not capsys.readouterr().err
    slide = Slide(folder / "c.dcm")
    assert slide.mpp == (0.25, 0.25) and np.array_equal(slide.read(slide.box), RGB)
    assert [file.stem for file in slide_files(folder / "b.dcm")] == ["c", "a", "b"]


def test_a_mended_companion_changes_the_key_of_what_is_cached(tmp_path):
    base = write_series(tmp_path) / "c.dcm"
    before = Slide(base).key
    assert Slide(base).key == before
    (tmp_path / "a.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:-1] + b"!")
    assert Slide(base).key != before


def test_each_series_of_each_folder_is_a_slide(tmp_path):
    write_series(tmp_path / "case1")
    write_series(tmp_path / "case2")
    write_series(write_series(tmp_path / "mixed", "x"), "y")
    (tmp_path / "mixed/broken.dcm").write_bytes(b"DICM")
    assert {*ids(tmp_path, recursive=True)} == {"case1", "case2", "xc", "yc", "broken"}
    with pytest.raises(SlideError, match=r"broken\.dcm cannot be opened"):
        Slide(tmp_path / "mixed/broken.dcm")


@pytest.mark.parametrize("lost", ["c", "ca"])
def test_a_series_without_its_full_resolution_is_refused(tmp_path, lost):
    for name in lost:
        (write_series(tmp_path) if name == "c" else tmp_path).joinpath(f"{name}.dcm").unlink()
    (entry,) = listed_slides([tmp_path])
    with pytest.raises(SlideError, match=r"\.dcm is one of a DICOM series.*full resolution"):
        Slide(entry.path)


def test_a_mirax_thumbnail_does_not_pass_for_its_slide(tmp_path, capsys):
    Image.fromarray(RGB).save(path := tmp_path / "a.mrxs", "JPEG")
    with pytest.raises(SlideError, match=r"a\.mrxs is one of several files.*Slidedat\.ini"):
        Slide(path, mpp=0.25)
    names = ["Slidedat.ini", "Index.dat", "Data0000.dat"]
    (tmp_path / "a").mkdir()
    (tmp_path / "a/Index.dat").touch()
    index = "[HIERARCHICAL]\nINDEXFILE = Index.dat\n[DATAFILE]\nFILE_COUNT = 1\nFILE_0 = "
    (tmp_path / "a/Slidedat.ini").write_text(f"\ufeff{index}Data0000.dat\n", encoding="utf-8")
    with pytest.raises(SlideError, match=r"Data0000\.dat is missing"):
        Slide(path, mpp=0.25)
    (tmp_path / "a/Data0000.dat").touch()
    assert slide_files(path) == [path, *(tmp_path / "a" / name for name in names)]
    assert ids(tmp_path) == {"a": "a.mrxs"} and not capsys.readouterr().err


def test_the_pictures_of_a_hamamatsu_slide_are_not_slides(tmp_path):
    keys = {"ImageFile": "a.jpg", "ImageFile(1,0)": "a(1,0).jpg", "MapFile": "a_map.jpg"}
    lines = [f"{key}={name}" for key, name in (keys | {"MacroImage": "a_macro.jpg"}).items()]
    (path := tmp_path / "a.vms").write_text("\n".join(["[Virtual Microscope Specimen]", *lines]))
    for name in (*keys.values(), "a_macro.jpg", "b.jpg"):
        (tmp_path / name).touch()
    assert ids(tmp_path) == {"a": "a.vms", "b": "b.jpg"}
    assert [file.name for file in slide_files(path)] == ["a.vms", *keys.values()]
    (tmp_path / "a(1,0).jpg").unlink()
    with pytest.raises(SlideError, match=r"a\(1,0\)\.jpg is missing"):
        Slide(path)


def test_an_ome_tiff_with_a_file_for_each_channel(tmp_path):
    (folder := tmp_path / "all").mkdir()
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="{c}.ome.tif">u{c}</UUID></TiffData>'
        for c in range(3)
    )
    for channel in range(3):
        description = (
            f'<?xml version="1.0"?><OME xmlns="urn:ome" UUID="u{channel}"><Image><Pixels '
            'DimensionOrder="XYCZT" Type="uint8" SizeX="96" SizeY="64" SizeC="3" SizeZ="1" '
            f'SizeT="1" PhysicalSizeX="0.5">{planes}</Pixels></Image></OME>'
        )
        path = folder / f"{channel}.ome.tif"
        tifffile.imwrite(path, RGB[..., channel], description=description, metadata=None)
    (entry,) = listed_slides([folder])
    slide = Slide(entry.path)
    assert slide.mpp == (0.5, 0.5) and np.array_equal(slide.read(slide.box), RGB)
    shutil.copy(entry.path, tmp_path)
    with pytest.raises(SlideError, match=r"1\.ome\.tif is missing"):
        Slide(tmp_path / entry.path.name)
