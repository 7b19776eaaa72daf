"""Finding the dataset at a path, and the options of `open`."""

import subprocess
import sys

import pytest
import writers
from writers import episodes_of

import unspool as us


def test_a_dataset_is_found_below_the_path_unless_there_are_several(tmp_path):
    writers.minari(tmp_path / "a/b/one-v0", episodes_of([2]))
    assert us.open(tmp_path).path == tmp_path / "a/b/one-v0/data"
    writers.robomimic(tmp_path / "c", episodes_of([2]))
    with pytest.raises(us.DataError, match=r"several datasets; open one of c/demos\.hdf5, a/b/"):
        us.open(tmp_path)


def test_paths_with_no_dataset_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing at"):
        us.open(tmp_path / "lerobot/pusht")
    with pytest.raises(us.DataError, match="no dataset of a known format"):
        us.open(tmp_path)
    (tmp_path / "x.hdf5").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(us.DataError, match=r"x\.hdf5.*Git LFS"):
        us.open(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "train"}, "no split 'train'; it has none"),
        ({"time_limit": 5}, "`time_limit` has no meaning"),
        ({"resize": 64}, r"\(height, width\)"),
        ({"resize": (0, 5)}, "resize must be from 1"),
        ({"parts": {"x": "action"}}, r"must be \(field, slice"),
        ({"parts": {"x": ("action", slice(5, 9))}}, "3 wide"),
        ({"parts": {"obs/x": ("action", slice(1))}}, "cannot be named"),
        ({"allow_nan": "x"}, "allow_nan names 'x'"),
        ({"end": "open"}, "end must be one of"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(us.UnspoolError, match=message):
        us.open(writers.robomimic(tmp_path, episodes_of([2])), **options)


def test_a_missing_library_names_its_extra(tmp_path):
    path = writers.robomimic(tmp_path, episodes_of([2]))
    code = "import sys, unspool; sys.modules['h5py'] = None; unspool.open(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert result.stderr.strip().endswith(
        'None in sys.modules; install the extra "unspool[datasets]"'
    )
