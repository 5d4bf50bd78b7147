"""CSV, TSV and word vectors, as programs and people write them."""

import csv
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from adaptive_index.datafiles import FileOptions, delimited, open_vectors

ROWS = [[1.5, -2, 300], [0.25, 5, 6], [7, 8e-3, 9]]
FRAME = pd.DataFrame(np.random.default_rng(0).standard_normal((150, 9)))

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*left out the columns")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_BATCH_ROWS", 7)

    def run(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        with open_vectors([tmp_path / name], FileOptions(**options)) as file:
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
        ("a.csv", "x,y,z\r1.5,-2,300\r0.25,5,6\r7,0.008,9\r"),
        ("a.csv", 'text,s1,s2,v\n"a, b; c",7,8,"[1.5,-2,300]"\nb,7,8,"[.25,5,6]"\nc,7,8,"[7,0.008,9]"\n'),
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
        ("a.txt", "   1.5  -2 300\n  0.25   5   6\n     7 0.008 9\n"),
        ("a.tsv", 'v\n"[1.5 -2\n 300]"\n[0.25 5 6]\n[7 0.008 9]\n'),
        ("a.tsv", '"x"\t"y"\t"z"\n"1,5"\t"-2"\t"300"\n0,250\t5\t6\n7\t0,008\t9,000\n'),
        ("a.csv", "0,1,2\n1.5,-2.0,300.0\n0.25,5,6\n7,0.008,9\n"),
        ("a.csv", "x;y;z\n1,500;-2;300\n.25;5;6\n7;8e-3;9\n".replace(".", ",")),
        ("a.vec", "3 3\nRoute 9 1.5 -2 300\n  0.25 5 6\n1 2 3.5 7 0.008 9\n"),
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
        ("movieId,0,1\n7,1.5,2.5\n9,3.5,4.5\n", r"columns \['movieId'\]"),
        ("userID,x,y\n7,1.5,2.5\n9,3.5,4.5\n", r"columns \['userID'\]"),
        ("id,2019,2020\n7,1.5,2.5\n9,3.5,4.5\n", r"columns \['id'\]"),
        ("name,x,y\nAnn; Bob,1.5,2.5\nCy; 5; Di,3.5,4.5\n", r"columns \['name'\]"),
        ("Ann; Bob,1.5,2.5\nCy; Di,3.5,4.5\n", r"columns \['1'\]"),
        ("id,tags,x,y\n7,a;4;5,1.5,2.5\n8,b;6;7,3.5,4.5\n", r"columns \['id', 'tags'\]"),
        ("name,x,y\nAnn,1.5,2.5\n,,\nBob,3.5,4.5\n", r"columns \['name'\]"),
        ('word\tx\ty\n"\t1.5\t2.5\n"so\t3.5\t4.5\n', r"columns \['word'\]"),
        ('x\ty\tword\n1.5\t2.5\t"a\n3.5\t4.5\tb"\n', r"columns \['word'\]"),
        ('text\tx\ty\n"a\tb\n""c"""\t1.5\t2.5\nd\t3.5\t4.5\n', r"columns \['text'\]"),
        ('text,x,y\n"a, b, c\nd",1.5,2.5\nd,3.5,4.5\n', r"columns \['text'\]"),
        ('"a\ntext", x, y\n"a, b", 1.5, 2.5\n  \nb, 3.5, 4.5\n', r"columns \['a.*text'\]"),
        pytest.param(f"text,x,y\n{'a' * 200_000},1.5,2.5\nb,3.5,4.5\n", r"columns \['text'\]", id="long cell"),
    ],
)
def test_nothing_is_left_out_without_a_word(read, text, remark):
    with pytest.warns(UserWarning, match=remark):
        assert read("a.csv", text).tolist() == [[1.5, 2.5], [3.5, 4.5]]
    assert csv.field_size_limit() == 2**17


@pytest.mark.parametrize("text", ["x,y\n", "id,0,1\n", ",0,1\n", "id\tembedding", FRAME[:0].to_csv(index=False)])
def test_a_header_alone_is_a_table_without_rows(read, text):
    assert len(read("a.csv", text)) == 0


def test_columns_are_chosen_by_name_or_pattern(read):
    text = 'id,e0,e1,a,b\n7,1,2,"[3, 4]",[5]\n'
    for array, row in {"e*": [1, 2], "id:e1": [7, 1, 2], "id,e1": [7, 2], "a": [3, 4], "b": [5]}.items():
        assert read("a.csv", text, array=array).tolist() == [row]
    with pytest.raises(ValueError, match=r"several columns hold lists.* give --array a or --array b"):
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
        ("a.csv", "x,y\n1,2\n3\n4,5\n", "line 3 has a missing value"),
        ("a.csv", "x,y\n1,2\n3,4,5\n", "line 3 has more cells"),
        ("a.csv", "x,y\n" + "1,2\n" * 105 + "3,4,5\n", "line 107 has more cells"),
        ("a.csv", "x,y\n" + "1,2\n" * 105 + "3,4,5,6\n", "line 107 has more cells"),
        ("a.csv", "x,y,label\n1,2,0\n3,1\n", "line 3 has no number in column 3; if that is right, give --array"),
        ("a.csv", "# x,y\n\n1,2\n\n3,?\n", r"line 5 has '\?'"),
        ("a.csv", 'text,x\n"a\nb",1.5\nc,2.5\nd,?\n', r"row 2 has '\?'"),
        ("a.csv", "1,2\n" * 6 + ",\n3,4\n", "an empty row stands above line 8"),
        ("a.csv", "Vectors\nx,y\n1,2\n", "line 2 has more cells.*remove any title"),
        ("a.csv", "x,y\n1,2\n3,\n", "line 3 has a missing value"),
        ("a.csv", "1,2\n,\n3,4\n", "an empty row stands above line 3"),
        ("a.csv", "5,oops\n3,4\n5,6\n", "line 1 has 'oops', which is not a number"),
        ("a.csv", "x,y\n1,2\n3,N/A\n", "line 3 has 'N/A'"),
        ("a.csv", "x,y\n" + "1,2\n" * 200 + "3,?\n", r"line 202 has '\?'"),
        ("a.csv", "x,y\n1,20%\n3,40%\n", "column 'y' has '20%'"),
        ("a.csv", "0,1,2\n3,4,5\n", "could be a header or a vector"),
        ("a.csv", FRAME.to_csv(header=False), "column '1' could hold ids"),
        ("a.csv", 'v\n"[1, 2]"\n"[3, 4', "a quote is never closed"),
        ("a.csv", "v\n[1 ... 2]\n", r"line 2 has '\.\.\.'"),
        ("a.csv", "Vectors,\n,\nx,y\n1,2\n", "first line holds only 'Vectors'; remove any title"),
        ("a.csv", 'v\n"[1, 2]"\n"[3, 4"', "line 3 has no vector, or one that is cut short"),
        ("a.csv", "\n\n", "holds no vectors"),
        ("a.txt", "hello\nworld", "no column but ids and labels holds numbers"),
        ("a.txt", "1 2 3\n4 5 6\n", "use --format glove if it is a label"),
        ("a.txt", "a 1 2\nb 3\n", "line 2 has 1 values, but the vectors have 2"),
        ("a.txt", "a 1 2\nb 3 4 5\n", "line 2 has 3 values"),
        ("a.txt", "3 2\na 1 2\nb 3 4\n", r"promises shape \(3, 2\), but the file holds \(2, 2\)"),
        ("a.txt", "1 2\na 1 2\nb 3 4\n", r"promises shape \(1, 2\)"),
        ("a.txt", "2 3\na 1 2\nb 3 4\n", "line 2 has 2 values, but the vectors have 3"),
        ("a.vec", "2 1\na 1.5 2\nb 3.5 4\n", "promises 1 dimensions, but the other lines have more values"),
        ("a.csv", 'x,y,word\n1,2,"\n3,4,"so\n', "a stray quote in column 'word' joins rows"),
        ("a.csv", 'word,x,y\n",1,2\nb,5,6\n"so,3,4\n', "a stray quote in column 'word' joins rows"),
        ("a.csv", "name,x,y\na,1.5,2\nb,3,4\nTotal,4.5,6\n", "last line is a row of totals"),
        ("a.csv", "Vectors,,\n0,1,2\n1.5,2.5,3.5\n", "remove any title"),
        ("a.csv", 'v\n"[[1, 2], [3, 4]]"\n', "neither a number nor a list"),
        ("a.csv", "e0,e1,e2\n1,2,N/A\n3,4,N/A\n5,6,7\n", "line 2 has 'N/A'"),
        ("a.csv", "0.00,1.00,2.00\n1.50,2.25,3.00\n", "could be a header or a vector"),
        ("a.csv", "x,y\nm,kg\n1,2\n3,4\n", "line 2 has 'm', which is not a number"),
        ("a.csv", "x,y,z\n" + "1,,2\n" * 200 + "3,4,5\n", "line 202 has the first number in column 2"),
        ("a.vec", "a 1 2\n", "use --format glove"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_or_ambiguous_file_gets_its_name_and_the_cause(read, name, text, cause):
    with pytest.raises(ValueError, match=rf"{name}: .*{cause}"):
        read(name, text)


@pytest.mark.parametrize(
    "spelling",
    [
        "[np.float32({}), np.float32({}), np.float32({})]",
        "[tensor({}), tensor({}), tensor({})]",
        "tensor([{}, {},\n        {}], device='cuda:0', grad_fn=<DivBackward0>)",
        "array([[{}, {}, {}]], dtype=float32)",
        "[[{} {} {}]]",
        "{{{},{},{}}}",
        "({}, {}, {})",
    ],
)
def test_a_list_is_the_vector_however_it_was_printed(read, spelling):
    table = pd.DataFrame({"text": list("abc"), "n_tokens": [4, 9, 2], "v": [spelling.format(*row) for row in ROWS]})
    for separator in ",;\t":
        assert read("a.csv", table.to_csv(sep=separator)).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "cause", "readings"),
    [
        (
            "name,length,gc_content,emb_0,emb_1,emb_2\nabc,900,0.4,1,2,3\n",
            "numbered columns are not all .* 'name', 'length', 'gc_content', 'emb_0'",
            [[1, 2, 3], [900, 0.4, 1, 2, 3]],
        ),
        ("movie,0,1\n77,1.5,2.5\n", "numbered columns are not all", [[1.5, 2.5], [77, 1.5, 2.5]]),
        ('genres,e0,e1,e2\n"[4, 9]",1,2,3\n', "more numbered columns", [[4, 9], [1, 2, 3]]),
        ('text,n,v\na,4,"0.5,1e-05,2.5"\n', "neither a number nor a list", [[0.5, 1e-5, 2.5], [4]]),
        ("text,n_tokens,v\na,4,AACAPwAAAEA=\n", "could hold ids or counts", [[4]]),
        ("row,x\n" + "".join(f"{i},0.5\n" for i in range(5, 15)), "could hold ids", [[0.5], [5, 0.5]]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_doubtful_columns_are_refused_with_options_that_settle_them(read, text, cause, readings):
    with pytest.raises(ValueError, match=cause) as refusal:
        read("a.csv", text)
    options = re.findall(r"--array (\S+)", str(refusal.value))
    assert [read("a.csv", text, array=shlex.split(option)[0])[0].tolist() for option in options] == readings


@pytest.mark.parametrize(
    ("name", "text", "header", "row"),
    [
        ("a.csv", "country,2019,2020\nFrance,67,68\n", [2019, 2020], [67, 68]),
        ("a.csv", "2020,2010\n1.5,2.5\n", [2020, 2010], [1.5, 2.5]),
        ("a.txt", "country 2019 2020\nFrance 1.5 2.5\n", [2019, 2020], [1.5, 2.5]),
        ("a.tsv", "sample\t400\t410\t420\na\t0.5\t0.25\t0.75\n", [400, 410, 420], [0.5, 0.25, 0.75]),
    ],
)
def test_names_that_are_numbers_need_the_users_word(read, name, text, header, row):
    with pytest.raises(ValueError, match="could be a header or a vector; give --header or --no-header"):
        read(name, text)
    assert read(name, text, header=True).tolist() == [row]
    assert read(name, text, header=False).tolist() == [header, row]


@pytest.mark.parametrize(
    ("text", "decimal", "row"),
    [
        ("x\ty\n1,250\t980\n", ".", [1250, 980]),
        ("x\ty\n1,250\t980\n", ",", [1.25, 980]),
        ('x,y\n"1,250",0.5\n', ".", [1250, 0.5]),
        ("x;y\n1,250;0.5\n", ".", [1250, 0.5]),
        ("x;y\n1.250;0,5\n", ",", [1250, 0.5]),
        ("x;y\n1.250.000,5;2\n", ",", [1_250_000.5, 2]),
    ],
)
def test_a_mark_that_could_stand_between_thousands_needs_the_users_word(read, text, decimal, row):
    with pytest.raises(ValueError, match=r"line 2 has '(1.250|0.5).*give --decimal"):
        read("a.tsv", text)
    assert read("a.tsv", text, decimal=decimal).tolist() == [row]


def test_a_row_of_totals_is_refused_also_beside_ids(read):
    with pytest.raises(ValueError, match="a row of totals"):
        read("a.csv", "name,x,y\na,1.5,2\nb,3,4\nTotal,4.5,6\n", ids="name")
    assert len(read("a.csv", "name,x,y\na,1.5,2\nb,3,4\ntotal,0.5,1\n", ids="name")) == 3


def test_a_stated_decimal_mark_is_held_against_every_number(read):
    with pytest.raises(ValueError, match=r"line 3 has '2,5', but the decimal mark is given as '\.'"):
        read("a.tsv", "x\ty\n1,250\t980\n2,5\t3\n", decimal=".")
