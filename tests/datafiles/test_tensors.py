"""torch's .pt files. torch is large, so only the slow tests have it."""

import numpy as np
import pytest

from adaptive_index.datafiles import FileOptions, open_vectors

pytestmark = pytest.mark.slow

ROWS = np.random.default_rng(0).integers(0, 16, (400, 6)).astype(np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def read(path, **options):
    with open_vectors(path, FileOptions(**options)) as file:
        return file.base.floats(), file.base.dtype.itemsize


@pytest.mark.parametrize("is_archive", [True, False])
@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 4), ("float16", 2), ("bfloat16", 2), ("int8", 1), ("int64", 8)]
)
def test_a_tensor_gives_its_rows_in_its_own_type(torch, tmp_path, dtype, size, is_archive):
    by_columns = torch.tensor(ROWS.T.copy()).to(getattr(torch, dtype)).T
    torch.save(by_columns, tmp_path / "a.pt", _use_new_zipfile_serialization=is_archive)
    np.testing.assert_equal(read(tmp_path / "a.pt"), (ROWS, size))


def test_a_dictionary_gives_its_tensors_by_name(torch, tmp_path):
    saved = {"texts": ["a"], "image": torch.nn.Parameter(torch.tensor(ROWS)), "text": torch.tensor(ROWS + 1)}
    torch.save(saved, tmp_path / "a.pth")
    np.testing.assert_array_equal(read(tmp_path / "a.pth", array="image")[0], ROWS)
    with pytest.raises(ValueError, match="'image', 'text' could each hold"):
        read(tmp_path / "a.pth")


def test_no_code_in_the_file_is_run(torch, tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    torch.save({"rows": torch.tensor(ROWS), "other": LeavesAMark()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="could run code; save the tensor alone"):
        read(tmp_path / "a.pt")
    assert not (tmp_path / "mark").exists()


def test_a_torch_whose_safe_loading_has_a_hole_is_refused(torch, tmp_path, monkeypatch):
    torch.save(torch.tensor(ROWS), tmp_path / "a.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(ImportError, match=r"needs torch 2\.6"):
        read(tmp_path / "a.pt")


def test_a_damaged_or_cut_file_is_named(torch, tmp_path):
    torch.save(torch.tensor(ROWS), tmp_path / "a.pt")
    whole = (tmp_path / "a.pt").read_bytes()
    for content in (whole[:5000] + bytes(100) + whole[5100:], whole[:5000]):
        (tmp_path / "a.pt").write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.pt: "):
            read(tmp_path / "a.pt")
