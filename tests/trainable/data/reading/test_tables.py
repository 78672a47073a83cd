import re

import numpy as np
import pytest

from tests.trainable.data.reading.dataset_factories import write_text
from trainable.data.reading.delimited import row_parsing
from trainable.data.reading.delimited.dialect import infer_schema
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.formats import group_readers_by_suffix, read_labels

POINTS = [[12.5, 30.0], [1204.0, 48.25]]
SPELLINGS = {
    "plain": "x,y\n12.5,30\n1204,48.25\n",
    "windows": "\ufeffX,Y\r\n12.5,30\r\n1204,48.25\r\n",
    "old mac": "x,y\r12.5,30\r1204,48.25",
    "y first": "y,x\n30,12.5\n48.25,1204\n",
    "row and column": "row,col\n30,12.5\n48.25,1204\n",
    "napari": "index,axis-0,axis-1\n0,30,12.5\n1,48.25,1204\n",
    "units": "Center X (px), Center Y (px)\n12.5, 30\n1204, 48.25\n",
    "semicolons": "x;y\n12,5;30\n1204;48,25\n",
    "separator line": "sep=;\nx;y\n12,5;30\n1204;48,25\n",
    "quoted decimal commas": 'x,y\n"12,5",30\n1204,"48,25"\n',
    "thousands commas": 'x,y\n12.5,30\n"1,204",48.25\n',
    "thousands points": "x;y\n12,5;30\n1.204;48,25\n",
    "thousands spaces": "x;y\n12,5;30\n1\u202f204,0;48,25\n",
    "title and empty rows": "Heads, by x and y,\n,\n\nx,y\n12.5,30\n,\n\n1204,48.25\n,\n",
    "extra columns": 'id,note,x,y,w\n1,"a, b\nc",12.5,30,4\n2,,1204,48.25\n',
    "nameless last column": "x,y, \n12.5,30,1\n1204,48.25,2\n",
    "header twice": "x,y\n12.5,30\nx,y\n1204,48.25\n",
    "total": "id,x,y\n1,12.5,30\n2,1204,48.25\nTotal,1216.5,78.25\n",
    "imagej": " \tArea\tMean\tX\tY\tXM\tYM\n1\t0\t9\t12.5\t30\t1\t1\n2\t0\t9\t1204\t48.25\t1\t1\n",
    "imagej summary": " ,Label,X,Y\n1,,12.5,30\n2,,1204,48.25\n3,Mean,608,39\n4,SD,8,1\n5,Min,12,30\n6,Max,1204,48\n",
    "a class called Max": "label,x,y\nMax,12.5,30\nMax,1204,48.25\n",
    "a class called average": "size,x,y\naverage,12.5,30\naverage,1204,48.25\n",
    "savetxt with a class": "1.25e+01 3.0e+01 1.0e+00\n1.204e+03 4.825e+01 1.0e+00\n",
    "numbered with #": "#,x,y\n1,12.5,30\n2,1204,48.25\n",
    "savetxt": "# y x\n3.0e+01 1.25e+01\n4.825e+01 1.204e+03\n",
    "savetxt with commas": "# y,x\n30,12.5\n48.25,1204\n",
    "savetxt with two separators": "# y x\n30,12.5\n48.25,1204\n",
    "no header": "12.5,30\n1204,48.25\n",
    "aligned": "  12.5   30\n1204\t48.25  \n",
    "spaces and decimal commas": "12,5 30\n1204 48,25\n",
    "title and no header": "Counted on 3 May 2024\n\n12.5 30\n# second row\n1204 48.25\n",
    "count first": "2\n12.5 30\n1204 48.25\n",
    "class number last": "12.5 30 1\n1204 48.25 1\n",
    "class number first": "0 12.5 30\n0 1204 48.25\n",
    "class name first": "head 12.5 30\nhead 1204 48.25\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_table_dialects_give_the_same_points(tmp_path, text):
    (labels,) = read_labels(write_text(tmp_path / "a.csv", text))
    assert labels.points.tolist() == POINTS


@pytest.mark.parametrize("text", ["", "\n\n", "x,y\n", "x;y\n;\n", "x y\n", "# nobody\n", "0\n"])
def test_empty_table_has_zero_points(tmp_path, text):
    (labels,) = read_labels(write_text(tmp_path / "a.txt", text))
    assert labels.points.shape == (0, 2)


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y\nempty.jpg,,\ncafé 1.jpg,12.5,30\ncafé\xa01.jpg,1204,48.25\n",
        "Zählung 2024;;\nBild;X;Y\nempty.jpg\ncafé 1.jpg;12,5;30\ncafé 1.jpg;1204;48,25\n",
        "Y\tX\tFile Name\n\t\tempty.jpg\n30\t12.5\tcafé 1.jpg\n48.25\t1204\tcafé 1.jpg\n",
        "empty.jpg,,\ncafé 1.jpg,12.5,30\ncafé 1.jpg,1204,48.25\n",
    ],
)
def test_reads_a_table_of_several_images(tmp_path, text):
    actual = read_labels(write_text(tmp_path / "labels.csv", text))
    assert {labels.image: labels.points.tolist() for labels in actual} == {"empty.jpg": [], "café 1.jpg": POINTS}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("x,y\n12,5,30,5\n", 2, "4 values for 2 columns"),
        ("x,y\n10,20\n\nn/a,30\n", 4, "x is 'n/a'"),
        ("x,y\n#DIV/0!,30\n10,20\n", 2, "x is '#DIV/0!'"),
        ("#N/A,30\n10,20\n", 1, "x is '#N/A'"),
        ("nan 30\n10 20\n", 1, "x is 'nan'"),
        ("x,y\n10,\n", 2, "y is empty"),
        ("x;y\n1.204;30\n", 2, "may mean 1.204 or 1204"),
        ('x,y\n"1,204",30\n', 2, "may mean 1.204 or 1204"),
        ("17 40 50\n23 60 70\n", 1, "any two may be x and y"),
        ("0 0.5 0.5 0.1 0.1\n", 1, "any two may be x and y"),
        ("0,1\n12.5,30\n", 1, "pandas"),
        ("top,left\n30,12\n", 1, "no x and y among the columns top, left"),
        ("x (%),y (%)\n30,12\n", 1, "no x and y among the columns"),
        ("X (px) Y (px) size\n10 20 30\n", 2, "3 values under 5 words"),
        ("3\n10 20\n30 40\n", 1, "single number 3, but 2 points follow"),
        ("x,y,x\n1,2,3\n", 1, "could each be x"),
        ("10,20\nx,y\n30,40\n", 1, "above the header"),
        ("image,x,y\na.jpg,1,2\n,3,4\n", 3, "names no image"),
        ('x,y,note\n1,2,"tall\n3,4,\n5,6,\n', 2, "quote"),
    ],
)
def test_ambiguous_table_is_refused_with_its_line(tmp_path, text, line, cause):
    with pytest.raises(LabelFormatError) as raised:
        read_labels(write_text(tmp_path / "a.csv", text))
    ((actual_line, reason),) = raised.value.reasons
    assert actual_line == line
    assert cause in reason


def test_reading_stops_at_the_limit_on_points(tmp_path, monkeypatch):
    monkeypatch.setattr("trainable.data.reading.delimited.row_parsing.MAX_POINT_COUNT", 3)
    with pytest.raises(LabelFormatError) as raised:
        read_labels(write_text(tmp_path / "a.txt", "10 20\n" * 9))
    assert raised.value.reasons == [(4, "has too many points in one image: the limit is 3")]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_non_utf8_table_is_refused_with_advice(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("image,x,y\ncafé.jpg,1,2\n", encoding=encoding)
    with pytest.raises(LabelFormatError, match="save it as UTF-8"):
        read_labels(tmp_path / "a.csv")


BODY = [[12.0, 30.0], [100.0, 48.0], [41.0, 9.0], [7.0, 61.0]]


@pytest.mark.parametrize(
    ("header", "row_template", "closing_rows"),
    [
        ("id,x,y", "{},{},{}", "Summe,160,148"),
        ("id,x,y", "{},{},{}", "Yhteensä,160,148\nLukumäärä,4,4"),
        ("id,x,y", "{},{},{}", "Count,4,\nMean,40,37\nStdev,42.7,22.6"),
        ("id;x;y", "{};{};{}", "Średnia;40;37\nOdchylenie;42,72;22,58"),
        ("class,x,y", "adult,{1},{2}", "Toplam,160,148"),
        ("x,y,note", "{1},{2},", "40,37,平均"),
        ("x,y", "{1},{2}", "Razem,4"),
        ("image,x,y", "a.jpg,{1},{2}", "Összesen,160,148"),
    ],
)
def test_closing_rows_in_any_language_are_not_points(tmp_path, header, row_template, closing_rows):
    rows = [row_template.format(index, int(x), int(y)) for index, (x, y) in enumerate(BODY, 1)]
    (labels,) = read_labels(write_text(tmp_path / "a.csv", "\n".join([header, *rows, closing_rows])))
    assert labels.points.tolist() == BODY
    assert "closing rows" in labels.warning


@pytest.mark.parametrize("first_class", ["adult", ""])
def test_last_point_with_a_unique_class_is_kept(tmp_path, first_class):
    rows = [f"{x},{y},{first_class}" for x, y in BODY]
    (labels,) = read_labels(write_text(tmp_path / "a.csv", "\n".join(["x,y,class", *rows, "50,50,child"])))
    assert labels.points.tolist() == [*BODY, [50, 50]]


@pytest.mark.parametrize(("last_row", "cause"), [(",160,148", "is the sum"), ("Zwischen,55,66", "may be a summary")])
def test_ambiguous_last_row_is_refused(tmp_path, last_row, cause):
    rows = [f"{index},{x},{y}" for index, (x, y) in enumerate(BODY)]
    with pytest.raises(LabelFormatError, match=cause):
        read_labels(write_text(tmp_path / "a.csv", "\n".join(["id,x,y", *rows, last_row])))


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("xmin,ymin,xmax,ymax\n10,20,14,30", None),
        ("width,height,x1,y1,x2,y2\n160,80,10,20,14,30", None),
        ("left,top,width,height\n10,20,4,10", None),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width\n10,20,4,10,160", None),
        ("center_x,center_y,w,h\n12,25,4,10", None),
        ("x,y,width,height\n12,25,160,80", None),
        (" ,X,Y,BX,BY,Width,Height\n1,12,25,10,20,4,10", None),
        ("x,y,width,height\n10,20,4,10", "box_table"),
        ("x,y,width,height\n12,25,4,10", "point_table"),
        ("index,axis-0,axis-1,axis-2,axis-3\n0,3,1,25,12", None),
    ],
)
def test_box_counts_at_its_center(tmp_path, text, format):
    (labels,) = read_labels(write_text(tmp_path / "a.csv", text), group_readers_by_suffix(format)[".csv"])
    assert labels.points.tolist() == [[12, 25]]


def test_x_and_y_beside_a_box_size_require_a_format(tmp_path):
    with pytest.raises(LabelFormatError, match=r"data\.format=box_table.*data\.format=point_table"):
        read_labels(write_text(tmp_path / "a.csv", "x,y,width,height\n10,20,4,10"))


@pytest.mark.parametrize(
    ("delimiter", "newline", "inserted_row", "uses_arrow"),
    [
        (",", "\n", "empty.jpg,,,", True),
        (";", "\r\n", "empty.jpg;;;", True),
        ("\t", "\n", "", True),
        (",", "\n", "image,x,y,class", False),
        (",", "\n", "empty.jpg", False),
        (",", "\n", "\n", False),
        (",", "\r", "", False),
    ],
)
def test_arrow_and_row_parser_agree(tmp_path, monkeypatch, delimiter, newline, inserted_row, uses_arrow):
    generator = np.random.default_rng(0)
    points = generator.uniform(0, 2000, (300, 2)).round(2)
    rows = [f"é {index % 7}.jpg,{x},{y},{'ab'[index % 2]}" for index, (x, y) in enumerate(points)]
    rows = ["\ufeffTitle", "image,x,y,class", *rows, "Summe,{:.2f},{:.2f},".format(*points.sum(axis=0))]
    rows = [row.replace(",", delimiter) for row in rows]
    rows = [re.sub(r"(?<=\d)\.(?=\d)", ",", row) for row in rows] if delimiter == ";" else rows
    path = write_text(tmp_path / "a.csv", newline.join(rows[:150] + [inserted_row] * bool(inserted_row) + rows[150:]))

    def describe(file_labels):
        return [(item.image, item.line, item.points.tolist(), item.classes, list(item.lines)) for item in file_labels]

    expected = describe(read_labels(path))
    assert expected[0][2] == points[::7].tolist() and sum(len(item[2]) for item in expected) == 300
    monkeypatch.setattr(row_parsing, "MIN_ARROW_BYTES", 0)
    assert describe(read_labels(path)) == expected
    assert bool(row_parsing.ParsedRows(infer_schema(path), {","}.copy).add_regular_rows(path)) == uses_arrow


@pytest.mark.parametrize("cell", ["nan", "inf", "", "n/a"])
def test_large_table_error_names_the_line(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(row_parsing, "MIN_ARROW_BYTES", 0)
    with pytest.raises(LabelFormatError) as raised:
        read_labels(write_text(tmp_path / "a.csv", "x,y\n" + "1,2\n" * 120 + f"{cell},2\n" + "1,2\n" * 120))
    assert [line for line, _ in raised.value.reasons] == [122]


def test_table_of_several_arrow_blocks_keeps_each_row_with_its_image(tmp_path):
    points = np.random.default_rng(0).uniform(0, 2000, (150_000, 2)).round(2)
    rows = [f"{index // 1000}.jpg,{x},{y}" for index, (x, y) in enumerate(points.tolist())]
    rows[100_000:100_000] = ["empty.jpg,,"]
    path = write_text(tmp_path / "a.csv", "\n".join(["image,x,y", *rows]))
    assert row_parsing.ParsedRows(infer_schema(path), set).add_regular_rows(path)
    actual = {labels.image: labels.points.tolist() for labels in read_labels(path)}
    expected = {f"{index}.jpg": part.tolist() for index, part in enumerate(np.split(points, 150))}
    assert actual == expected | {"empty.jpg": []}
