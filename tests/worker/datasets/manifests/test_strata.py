from dataclasses import replace

import pytest

from models.holdout import Split
from models.strata.findings import StrataAnnotation
from worker.datasets.manifests.csv_io import InvalidManifestError
from worker.datasets.manifests.manifest import read_manifest, write_manifest
from worker.datasets.manifests.strata import read_strata_manifest, save_annotation

HEADER = "stack,subject,ve_start,dej_start,pd_start,step_um,split,site"
CLEAN = f"{HEADER}\nin/a,s1,5,12,20,1.5,train,arm\nin/b,s2,3,9,,2,test,back\n"


@pytest.fixture
def write_text(tmp_path):
    for name in "abc":
        (tmp_path / "in" / name).mkdir(parents=True)

    def write(text, encoding="utf-8"):
        file = tmp_path / "manifest.csv"
        file.write_bytes(text.encode(encoding))
        return file

    return write


def read_content(file):
    return [
        (replace(row, line=0), row.cells.get_micrometres("step_um"))
        for row in read_strata_manifest(file)
    ]


def test_read_strata_manifest_valid_file_parses_rows(write_text, tmp_path):
    first, second = read_strata_manifest(write_text(CLEAN))
    assert (first.line, first.path, first.subject) == (2, tmp_path / "in/a", "s1")
    assert (first.annotation, first.split) == (StrataAnnotation(5, 12, 20), Split.TRAIN)
    assert first.cells.get_micrometres("step_um") == 1.5
    assert (second.annotation, second.groups) == (StrataAnnotation(3, 9, None), {"site": "back"})


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1.5", '"1,5 µm"'),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,,,,,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("5,12,20", "5.0,12.0,20.0").replace("9,,", "9,NA,"),
        CLEAN.replace("9,,", "9,Not reached,").replace("test", "Held-out"),
        CLEAN.replace("stack,subject,ve_start", "STACK, Subject ,VE start"),
        CLEAN.replace("step_um", "Step (µm)"),
        CLEAN.replace("in/b", f"{HEADER}\nin/b"),
        "\ufeff" + CLEAN,
        "Stacks; marked in May\nStack\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_read_strata_manifest_any_dialect_gives_same_rows(write_text, text):
    assert read_content(write_text(text)) == read_content(write_text(CLEAN))


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("in/x,s3,1,2,3,,,", "stack: there is no"),
        (",s3,1,2,3,,,", "stack is empty"),
        ("in/./a,s3,1,2,3,,,", "the same stack as on line 2"),
        ("in/c,s3,0,2,3,,,", "ve_start is '0', not a whole number counted from 1"),
        ("in/c,s3,1,2.5,3,,,", "dej_start is '2.5'"),
        ("in/c,s3,1,2,1.000,,,", "pd_start is '1.000'"),
        ("in/c,s3,9,2,30,,,", r"dej_start \(2\) is above ve_start \(9\)"),
        ("in/c,s3,,2,3,,,", "dej_start is marked and ve_start is not"),
        ("in/c,s3,1,2,3,2 mm,,", "step_um is '2 mm'"),
        ("in/c,s3,1,2,3,-2,,", "step_um is '-2'"),
        ("in/c,s3,1,2,3,,maybe,", "split is 'maybe'"),
        ("in/c,s3,1,2,3,1,5,train,arm", "more cells than columns"),
    ],
)
def test_read_strata_manifest_invalid_row_names_its_line(write_text, row, expected_message):
    with pytest.raises(InvalidManifestError, match=f"line 4: {expected_message}"):
        read_strata_manifest(write_text(CLEAN + row))


def test_read_strata_manifest_several_invalid_rows_names_all(write_text):
    with pytest.raises(InvalidManifestError, match=r"(?s)line 2: .*line 3: "):
        read_strata_manifest(write_text(CLEAN.replace("in/", "out/")))


@pytest.mark.parametrize(
    ("text", "encoding", "expected_message"),
    [
        ("", "utf-8", "no column named stack"),
        (HEADER, "utf-8", "has no rows"),
        ("image,mask\na,b", "utf-8", "has no column stack"),
        (CLEAN.replace("site", "Subject"), "utf-8", "two columns named 'subject'"),
        (CLEAN.replace("s1", '"s1'), "utf-8", "stray quote"),
        (CLEAN.replace("s1", "é"), "cp1252", "CSV UTF-8"),
    ],
)
def test_read_strata_manifest_invalid_file_names_the_cause(
    write_text, text, encoding, expected_message
):
    with pytest.raises(InvalidManifestError, match=expected_message):
        read_strata_manifest(write_text(text, encoding))


@pytest.mark.parametrize(
    "annotation",
    [None, StrataAnnotation(None, None, None), StrataAnnotation(4, 4, None, surface=2)],
)
def test_save_annotation_unannotated_and_not_reached_stay_distinct(write_text, annotation):
    file = write_text(CLEAN)
    save_annotation(file, read_strata_manifest(file)[0], annotation)
    assert [row.annotation for row in read_strata_manifest(file)] == [
        annotation,
        StrataAnnotation(3, 9, None),
    ]


def test_save_annotation_concurrent_edit_keeps_other_cells(write_text):
    file = write_text('May\n\nStack;Note\nin\\a;"x;\ny"\nin\\b;old\n')
    row = read_strata_manifest(file)[0]
    file.write_text(file.read_text().replace("old", "new"))
    save_annotation(file, row, StrataAnnotation(2, 7, None))
    assert file.read_text() == (
        'May\n\nStack;Note;ve_start;dej_start;pd_start\nin\\a;"x;\ny";2;7;\nin\\b;new;;;\n'
    )


def test_save_annotation_unusable_flag_is_reversible(write_text):
    file = write_text(CLEAN)
    for unusable in (True, False):
        save_annotation(file, read_strata_manifest(file)[1], None, unusable)
        assert [row.unusable for row in read_strata_manifest(file)] == [False, unusable]


def test_save_annotation_out_of_order_raises_and_keeps_file(write_text):
    file = write_text(CLEAN)
    with pytest.raises(InvalidManifestError, match="is above"):
        save_annotation(file, read_strata_manifest(file)[0], StrataAnnotation(9, 2, 30))
    assert file.read_text() == CLEAN


def test_write_manifest_formula_cells_are_escaped_and_read_back(tmp_path):
    file = tmp_path / "lists" / "manifest.csv"
    write_manifest(file, [{"stack": tmp_path / "a", "subject": "=Zoë"}, {"stack": "-b", "x": 1}])
    assert file.read_text("utf-8") == "\ufeffstack,subject,x\n../a,'=Zoë,\n'-b,,1\n"
    cells = [dict(row.cells) for row in read_manifest(file).rows]
    assert cells == [
        {"stack": "../a", "subject": "=Zoë", "x": ""},
        {"stack": "-b", "subject": "", "x": "1"},
    ]
