import pytest

from avoid_ext.data.group_table import read_labels

NAMES = ["scans/a/1.png", "scans/a/2.png", "scans/b/1.png", "scans/b/é 3.png"]
ROWS = [("b/é 3.png", "Lee, A"), ("a/1.png", "7"), ("b/1.png", "Lee, A"), ("a/2.png", "8")]


def read(tmp_path, text, names=NAMES):
    (tmp_path / "groups").write_bytes(text.encode())
    return read_labels(tmp_path / "groups", names)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", '{name},"{group}"\n'),
        ("\ufeffname,patient\r\n", '{name}, "{group}"\r\n'),
        ("Export of 3 May\n\nPatient;File\n", "{group};{name}\n;\n"),
        ("file\tgroup\n", "C:\\data\\scans\\{windows}\t{group}\n"),
        (",image,age,patient_id\n", '{number},/old/scans/{stem},4{number},"{group}"\n'),
    ],
)
def test_a_table_as_people_save_it(tmp_path, header, row):
    rows = [
        row.format(name=x, group=group, number=at, stem=x[:-4], windows=x.replace("/", "\\"))
        for at, (x, group) in enumerate(ROWS)
    ]
    assert read(tmp_path, header + "".join(rows)) == (["7", "8", "lee, a", "lee, a"], True)


@pytest.mark.parametrize("header", ["", "patient\n"])
def test_a_label_a_line(tmp_path, header):
    labels = ["Lee, A", "Lee, A", "Roe, B", "Roe, B"]
    assert read(tmp_path, header + "\n".join(labels)) == (labels, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/1.png,7\na/2.png,7\n", "no row for 1 images, such as scans/b/é 3.png"),
        (
            "1.png,7\n1.png,8\n2.png,7\né 3.png,8\n",
            r"scans/a/1.png one group, and gives \['7', '8'\]",
        ),
        ("1.png,7\n2.png,\né 3.png,8\n", "must give scans/a/2.png one group"),
        ("1.png,7,x\n2.png,7,y\né 3.png,8,z\n", "cannot tell which column"),
        ("w.png,7\nx.png,7\ny.png,8\nz.png,8\n", "no column .* holds the images' names"),
    ],
)
def test_an_ambiguous_table_says_why(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_spellings_of_one_label_are_one_group(tmp_path):
    (path := tmp_path / "groups.csv").write_text(
        "a.png,Zo\u00eb\nb.png,zoe\u0308\nc.png,zoe\n", "utf-8"
    )
    (first, second, third), _ = read_labels(path, ["a.png", "b.png", "c.png"])
    assert first == second != third
