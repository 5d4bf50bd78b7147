"""CSV, TSV and word vectors, as programs and people write them."""

import numpy as np
import pandas as pd
import pytest

from adaptive_index.datafiles import FileOptions, open_vectors

ROWS = [[1.5, -2, 300], [0.25, 5, 6], [7, 8e-3, 9]]
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((150, 9)))

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def run(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        with open_vectors(tmp_path / name, FileOptions(**options)) as file:
            return file.base[:]

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "1.5,-2,3e2\n.25,5,6\n7,0.008,9"),
        ("a.csv", "\ufeff1.5, -2, 300\r\n0.25, 5, 6\r\n\r\n7, 0.008, 9\r\n,,\r\n"),
        ("a.csv", '"x","y","z"\n"1.5","-2","300"\n0.25,5,6\n7,0.008,9\n'),
        ("a.csv", "sep=;\nx;;z\n1.5;-2;300\n0.25;5;6\n7;0.008;9\n"),
        ("a.csv", "# made today\n# x,y,z\n1.5,-2,300\n0.25,5,6\n7,0.008,9\n"),
        ("a.csv", "1.5,-2,300,\n0.25,5,6,\n7,0.008,9,\n"),
        ("a.csv", "größe;b;c\n1,5;-2;300\n0,25;5;6\n7;8,0E-3;9\n".encode("cp1252")),
        ("a.csv", "1.5 -2 300\n0.25 5 6\n7 0.008 9\n"),
        ("a.csv", 'v\n"[1.5, -2, 300]"\n"[0.25,5,6]"\n"[7.    0.008\n 9.   ]"\n'),
        ("a.csv", '"[1.5, -2, 300]"\n"[0.25, 5, 6]"\n"[7, 0.008, 9]"\n'),
        ("a.tsv", "first column\ty\tz\n1.5\t-2\t300\n0.25\t5\t6\n7\t0.008\t9\n"),
        ("a.tsv", "v\n[1.5, -2, 300]\n[0.25, 5, 6]\n[7, 0.008, 9]\n"),
        ("a.txt", "1.5 -2 300\n0.25 5 6\n7 0.008 9\n"),
        ("a.txt", "1.5, -2, 300\n0.25, 5, 6\n7, 0.008, 9\n"),
        ("a.txt", 'the 1.5 -2 300\n" 0.25 5 6\n1990 7 0.008 9\n'),
        ("a.txt", ", 1.5 -2 300\n.\xa0.\xa0. 0.25 5 6\nnew york 7 0.008 9\n"),
        ("a.txt", "3 3\n</s> 1.5 -2 300 \n\x85 0.25 5 6 \n# 7 0.008 9 \n"),
        ("a.txt", "3 3\r\n0 1.5 -2 300\r\n1 0.25 5 6\r\n2 7 0.008 9\r\n"),
        ("a.vec", b"3 3\n\xe9 1.5 -2 300\nb\t0.25 5 6\nc 7 0.008 9\n"),
    ],
)
def test_every_spelling_gives_the_same_rows(read, name, text):
    np.testing.assert_allclose(read(name, text), ROWS, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"index": False}, {"index": False, "header": False}, {"sep": "\t"}])
def test_what_pandas_writes_comes_back_bit_for_bit(read, options):
    np.testing.assert_array_equal(read("a.csv", FRAME.to_csv(**options)), FRAME)


@pytest.mark.parametrize(
    ("text", "rows"),
    [("0\n", [[0]]), ("9\n1\n3\n", [[9], [1], [3]]), ("0,1\n", [[0, 1]]), ("1,2\n3.5,4.5\n", [[1, 2], [3.5, 4.5]])],
)
def test_a_first_line_of_numbers_is_a_vector(read, text, rows):
    assert read("a.csv", text).tolist() == rows


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("id,x,y\n7,1.5,2.5\n8,3.5,4.5\n", r"left out the columns \['id'\]"),
        ("0,1,label\n1.5,2.5,0\n3.5,4.5,1\n", r"left out the columns \['label'\]"),
        ("word,x,y\ncat,1.5,2.5\n,3.5,4.5\n", r"left out the columns \['word'\]"),
        ("cat,1.5,2.5\ndog,3.5,4.5\n", r"left out the columns \['1'\]"),
        ('text,year,v\n"a, b; c",1990,"[1.5, 2.5]"\nd,1991,"[3.5, 4.5]"\n', r"columns \['text', 'year'\]"),
        ("0,1\n1.5,2.5\n3.5,4.5\n", "took line 1, which counts up from 0, for a header"),
    ],
)
def test_nothing_is_left_out_without_a_word(read, text, remark):
    with pytest.warns(UserWarning, match=rf"a\.csv: .*{remark}"):
        assert read("a.csv", text).tolist() == [[1.5, 2.5], [3.5, 4.5]]


def test_columns_are_chosen_by_name_or_pattern(read):
    text = 'id,e0,e1,a,b\n7,1,2,"[3, 4]",[5]\n'
    for array, row in {"e*": [1, 2], "id,e1": [7, 2], "a": [3, 4], "b": [5]}.items():
        assert read("a.csv", text, array=array).tolist() == [row]
    with pytest.raises(ValueError, match=r"\['a', 'b'\] could each hold the vectors"):
        read("a.csv", text)
    with pytest.raises(ValueError, match="no array or column 'x,yy'"):
        read("a.csv", "x,y\n1,2\n", array="x,yy")


def test_a_column_of_integers_is_kept_or_dropped_as_the_user_says(read):
    text = "".join(f"{i} {i}.5\n" for i in range(9))
    assert read("a.txt", text, format="glove")[2].tolist() == [2.5]
    assert read("a.txt", text, format="csv", array="*")[2].tolist() == [2, 2.5]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x,y\n1,2\n3\n4,5\n", "line 3 has 1 cells, but the first line has 2"),
        ("a.csv", "x,y\n1,2\n3,4,5\n", "line 3 has 3 cells"),
        ("a.csv", "x,y\n1,2\n3,\n", "line 3 has a missing value"),
        ("a.csv", "1,2\n,\n3,4\n", "line 2 has a missing value"),
        ("a.csv", "5,oops\n3,4\n5,6\n", "line 1 has 'oops', which is not a number"),
        ("a.csv", "x,y\n1,2\n3,N/A\n", "line 3 has 'N/A'"),
        ("a.csv", "x,y\n" + "1,2\n" * 200 + "3,?\n", r"line 202 has '\?'"),
        ("a.csv", "x,y\n1,20%\n3,40%\n", "line 2 has '20%'"),
        ("a.csv", "0,1,2\n3,4,5\n", "could be a header or a vector"),
        ("a.csv", FRAME.to_csv(header=False), "column 1 counts the rows"),
        ("a.csv", 'v\n"[1, 2]"\n"[3, 4', "line 3 has no whole list"),
        ("a.csv", "v\n[1 ... 2]\n", r"line 2 has '\.\.\.'"),
        ("a.csv", "Vectors,\n,\nx,y\n1,2\n", "line 1 holds only 'Vectors'; remove any title"),
        ("a.csv", "x,y\n", "no column holds numbers"),
        ("a.csv", "\n\n", "holds no vectors"),
        ("a.txt", "hello", "no column holds numbers"),
        ("a.txt", "1 2 3\n4 5 6\n", "use --format glove if it is a label"),
        ("a.txt", "a 1 2\nb 3\n", "line 2 has 1 values, but line 1 has 2"),
        ("a.txt", "a 1 2\nb 3 4 5\n", "line 2 has 3 values"),
        ("a.txt", "3 2\na 1 2\nb 3 4\n", r"promises shape \(3, 2\), but the file holds \(2, 2\)"),
        ("a.txt", "1 2\na 1 2\nb 3 4\n", r"promises shape \(1, 2\)"),
        ("a.txt", "2 3\na 1 2\nb 3 4\n", r"promises shape \(2, 3\)"),
        ("a.vec", "a 1 2\n", "use --format glove"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_or_ambiguous_file_gets_its_name_and_the_cause(read, name, text, cause):
    with pytest.raises(ValueError, match=rf"{name}: .*{cause}"):
        read(name, text)
