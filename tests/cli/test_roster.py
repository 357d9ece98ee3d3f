"""How `retoma people import` reads files as spreadsheets save them."""

import asyncio
import unicodedata
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from retoma_cli.roster.entries import Entry
from retoma_cli.roster.upload import Report, Upload

CLEAN = (
    "id,name,photo,devices,groups\n"
    "00123,Pessoa de Teste Conceição,,door-1 door-2,\n"
    'employee-17,"Person, Test",ação.png,,staff\n'
)
BRAZILIAN = (
    "Matrícula;Nome;Foto;Dispositivos;Grupos\r\n"
    "00123;Pessoa de Teste Conceição;;door-2, door-1;\r\n"
    ";;;;\r\n"
    "employee-17;Person, Test;AÇÃO.PNG;;staff\r\n"
    ";;;;\r\n"
)
PEOPLE = [
    ("00123", "Pessoa de Teste Conceição", "photos/00123.JPG", ["door-1", "door-2"], []),
    ("employee-17", "Person, Test", "photos/ação.png", [], ["staff"]),
]


@pytest.fixture
def read(invoke, tmp_path):
    (tmp_path / "photos/Old").mkdir(parents=True)
    (tmp_path / "photos/Old/c.jpg").write_bytes(b"x")
    for name in (
        "00123.JPG",
        "ação.png",
        "a.jpg",
        "b.jpg",
        "twice.jpg",
        "twice.png",
        "12.345.jpg",
        "../outside.jpg",
    ):
        (tmp_path / "photos" / name).write_bytes(b"x")

    def read(content, *options):
        (tmp_path / "people.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return invoke("people", "import", "people.csv", "--photos", "photos", "--dry-run", "--json", *options)

    return read


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN.encode(), "utf-8"),
        (BRAZILIAN.encode("utf-8-sig"), "utf-8"),
        (BRAZILIAN.encode("cp1252"), "windows-1252"),
        (BRAZILIAN.replace(";", "\t").encode("utf-16"), "utf-16"),
        (f"sep=;\r\nFuncionários;;;;\r\n\r\n{BRAZILIAN}".encode(), "utf-8"),
        (BRAZILIAN.replace("\r\n", ";;\r").encode(), "utf-8"),
        (BRAZILIAN.replace(";", " ;\xa0").encode(), "utf-8"),
        (BRAZILIAN.replace("00123", '="00123"').encode(), "utf-8"),
        ((BRAZILIAN * 2).encode(), "utf-8"),
        (unicodedata.normalize("NFD", BRAZILIAN).encode(), "utf-8"),
    ],
)
def test_a_saved_file_gives_the_same_people_as_a_clean_one(read, content, encoding):
    done = read(content, "--encoding", encoding)
    assert done.code == 0, done.out
    assert [(r["id"], r["name"], r["photo"], r["devices"], r["groups"]) for r in done.json] == PEOPLE


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("123;Test Person;;door-1", "leading zeros, as its photo is 00123.JPG"),
        ("123;Test Person;00123.jpg;door-1", "leading zeros"),
        ("1,23E+11;Test Person;a.jpg;door-1", "rounded"),
        ("1.23457E11;Test Person;a.jpg;door-1", "rounded"),
        ("123,00;Test Person;a.jpg;door-1", "formatted"),
        ("123.0;Test Person;a.jpg;door-1", "formatted"),
        ("1.234;Test Person;;door-1", "formatted"),
        ("josé;Test Person;a.jpg;door-1", "without accents"),
        (";Test Person;a.jpg;door-1", "id is empty"),
        ("a;;;door-1", "name is empty"),
        ("a;#N/D;;door-1", "formula"),
        ("a;Concei\ufffd\ufffdo;;door-1", "damaged"),
        ("a;Test Person;;", "no device or group"),
        ("a;Test Person;;101,11", "for a number"),
        ("a;Person;Test;a.jpg;door-1", "more cells"),
        ('a;"Test Person;;door-1\nb;Test Person";;door-1', "quote is not closed"),
        ("c;Test Person;;door-1", "no photo named c"),
        ("c;Test Person;../outside.jpg;door-1", "no photo"),
        ("twice;Test Person;;door-1", "both twice.jpg and twice.png"),
    ],
)
def test_a_doubtful_row_is_named_with_its_cause_and_the_others_go_on(read, row, cause):
    done = read(f"id;name;photo;devices\n\n{row}\n12.345;Test Person;;door-1")
    bad, good = done.json
    assert (done.code, bad["line"], bad["outcome"], good["outcome"]) == (1, 3, "not imported", "ready")
    assert cause in bad["error"]


def test_a_cell_can_name_a_photo_in_a_folder_below(read):
    done = read("id,name,photo\nc,Test Person,.\\old\\C.jpg", "--group", "staff")
    assert [row["photo"] for row in done.json] == ["photos/Old/c.jpg"]


@pytest.mark.parametrize(
    ("second", "cause"), [("a,Other Person,b.jpg", "same id"), ("b,Other Person,a.jpg", "same photo")]
)
def test_neither_of_two_rows_that_clash_is_imported(read, second, cause):
    done = read(f"id,name,photo\na,Test Person,\n{second}", "--group", "staff")
    assert [row["error"].partition(cause)[0] for row in done.json] == ["line 3 has the ", "line 2 has the "]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (
            BRAZILIAN.encode("cp1252"),
            [],
            'line 1, is not utf-8. For Excel\'s plain "CSV", add --encoding windows-1252',
        ),
        (CLEAN, ["--encoding", "excel"], "not the name of a text encoding"),
        (CLEAN, ["--device", "door 1"], "not the id of a device"),
        ("", [], "no header"),
        ("00123,Test Person\n", [], "no header"),
        ("id,name,groups\n,,\n", [], "no row"),
        ("id,name,doors\na,Test Person,door-1\n", [], "--device or --group"),
        ("id,matrícula,name\n", [], "both give the id"),
        ('id,name,groups\na,Test Person,x\nb,"Test Person,x\n', [], "line 3: a quote"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_whole(read, content, options, cause):
    done = read(content, *options)
    assert (done.code, done.out) == (2, "")
    assert cause in done.err


def test_a_person_who_is_erased_during_an_import_is_not_put_back(tmp_path):
    async def people():
        yield SimpleNamespace(id="employee-17")

    client = AsyncMock(people=people)
    client.person.return_value.erased = True
    (photo := tmp_path / "employee-17.jpg").write_bytes(b"photo")
    entry = Entry(2, "employee-17", "Test Person", photo, groups=("lobby",))
    asyncio.run(Upload(client, Report(tmp_path, as_json=False), readmit=False).run([entry]))
    assert "erased" in entry.error
    client.put_template.assert_not_called()
