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
    with open_vectors([path], FileOptions(**options)) as file:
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


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_archive", [True, False])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_later_pickle_protocols_are_read(torch, tmp_path, protocol, is_archive):
    # So many tensors that the pickle refers back by long numbers, and texts that are shared, long, or name a module.
    saved = {f"é{i}": torch.tensor(ROWS + i).half() for i in range(80)} | {"texts": ["torch", "a" * 300] * 2}
    saved["last"] = torch.nn.Parameter(torch.tensor(ROWS).bfloat16())
    torch.save(saved, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_archive)
    np.testing.assert_equal(read(tmp_path / "a.pt", array="é79"), (ROWS + 79, 2))
    np.testing.assert_equal(read(tmp_path / "a.pt", array="last"), (ROWS, 2))


@pytest.mark.filterwarnings("ignore")
def test_odd_tensors_are_read_and_stop_no_other(torch, tmp_path):
    rows = torch.tensor(ROWS)
    saved = {"rows": rows, "sparse": rows.to_sparse(), "float8": rows.to(torch.float8_e4m3fn)}
    saved["quantised"] = torch.quantize_per_tensor(rows, 0.5, 3, torch.qint8)
    torch.save(saved | {"complex": rows.to(torch.complex32)}, tmp_path / "a.pt")
    for name in saved:
        np.testing.assert_equal(read(tmp_path / "a.pt", array=name), (ROWS, 4))
    with pytest.raises(ValueError, match="expected real numbers"):
        read(tmp_path / "a.pt", array="complex")


def test_the_old_format_may_end_like_an_archive(torch, tmp_path):
    rows = np.frombuffer(b"PK\5\6" + bytes(18), np.uint8)[None]
    torch.save(torch.tensor(rows), tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    np.testing.assert_equal(read(tmp_path / "a.pt"), (rows, 1))


def test_ids_may_be_a_list_beside_the_tensor(torch, tmp_path):
    torch.save({"rows": torch.tensor(ROWS[:2]), "names": ["a", "007"]}, tmp_path / "a.pt")
    with open_vectors([tmp_path / "a.pt"], FileOptions(ids="names")) as file:
        assert file.ids.tolist() == ["a", "007"]


@pytest.mark.parametrize("is_archive", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_no_code_in_the_file_is_run(torch, tmp_path, protocol, is_archive):
    class LeavesAMark:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    saved = {"rows": torch.tensor(ROWS), "other": LeavesAMark()}
    torch.save(saved, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_archive)
    with pytest.raises(ValueError, match="could run code; save the tensor alone"):
        read(tmp_path / "a.pt")
    assert not (tmp_path / "mark").exists()


def test_a_torch_whose_safe_loading_has_a_hole_is_refused(torch, tmp_path, monkeypatch):
    torch.save(torch.tensor(ROWS), tmp_path / "a.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(ImportError, match=r"needs torch 2\.10"):
        read(tmp_path / "a.pt")


def test_a_damaged_or_cut_file_is_named(torch, tmp_path):
    torch.save(torch.tensor(ROWS), tmp_path / "a.pt")
    whole = (tmp_path / "a.pt").read_bytes()
    for content in (whole[:5000] + bytes(100) + whole[5100:], whole[:5000]):
        (tmp_path / "a.pt").write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.pt: "):
            read(tmp_path / "a.pt")
