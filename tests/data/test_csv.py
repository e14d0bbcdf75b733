import pytest

from detection.utils.errors import InputError
from helpers import boxes_by_stem, load_whole, write, write_image


def load(folder, content):
    write_image(folder / "img/a, b.jpg")
    write(folder / "labels.csv", content)
    return load_whole({"format": "csv", "data": folder})


@pytest.mark.parametrize(
    "content",
    [
        '"img/a, b.jpg",10,20,50,60,café',
        'filename,width,height,class,xmin,ymin,xmax,ymax\n"a, b.jpg",120,80,café,10,20,50,60\n',
        "Labels;;\r\n;;\r\nFile name;Class;XMin;YMin;XMax;YMax\r\na, b.jpg;café;10,0;20;50;60\r\n;;;;;".encode(
            "cp1252"
        ),
        "label\tx\ty\twidth\theight\timage\ncafé\t10\t20\t40\t40\ta, b".encode("utf-16"),
        'image,class,x_center,y_center,w,h\n"/home/x/a, b.jpg",café,30,40,40,40',
    ],
)
def test_forms_of_one_box(tmp_path, content, capsys):
    dataset = load(tmp_path, content)
    assert boxes_by_stem(dataset) == {"a, b": [["café", 10, 20, 50, 60]]}
    is_legacy = isinstance(content, bytes) and b"\xe9;" in content
    assert (dataset.problems, "is not UTF-8" in capsys.readouterr().err) == ([], is_legacy)


def test_background_rows_and_the_classes_file(tmp_path):
    write(tmp_path / "classes.csv", "cat,1\ndog,0\n")
    write_image(tmp_path / "c.jpg")
    dataset = load(tmp_path, '"img/a, b.jpg",,,,,\nc.jpg,1,2,3,4,cat\nc.jpg,1,2,3,4,cta\nc.jpg,1,,3,4,cat')
    assert dataset.class_names == ("dog", "cat")
    assert boxes_by_stem(dataset) == {"a, b": [], "c": [["cat", 1, 2, 3, 4]]}
    assert [problem.message[:6] for problem in dataset.problems] == ["line 3", "line 4"]


def test_columns_that_give_no_box_are_refused(tmp_path):
    with pytest.raises(InputError, match="give no box"):
        load(tmp_path, 'image,class,width,bbox\na.jpg,cat,5,"[1,2,3,4]"')
