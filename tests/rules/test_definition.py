"""Mistakes in a user's module are named when it is loaded, and never reach a processor."""

from datetime import date, timedelta
from decimal import Decimal

import pytest

from retoma import Process
from retoma.apps import load_process_types
from retoma.errors import SetupError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("timeout", "30"),
        ("timeout", timedelta(seconds=30)),
        ("timeout", 0),
        ("timeout", float("nan")),
        ("max_backoff", None),
        ("max_backoff", Decimal(5)),
        ("max_attempts", 0),
        ("destination", 17),
        ("destination", ["erp"]),
        ("cancellable", None),
    ],
    ids=str,
)
def test_a_step_option_that_no_event_could_record_is_refused(option, value):
    with pytest.raises(ValueError, match=option):
        Process("order").step(**{option: value})


def test_a_step_is_the_same_with_or_without_parentheses():
    def ship(ctx): ...

    bare, called = Process("order"), Process("order")
    assert bare.step(ship) is called.step()(ship) is ship
    assert list(bare.steps) == ["ship"]
    assert bare.steps == called.steps


def test_a_name_given_without_its_keyword_is_told_how():
    with pytest.raises(TypeError, match=r"step\(name='ship'\)"):
        Process("order").step("ship")


@pytest.mark.parametrize(("file", "module"), [("orders.py", "orders"), ("./shop/orders.py", "shop.orders")])
def test_a_file_given_for_a_module_is_told_its_name(folder, file, module):
    (folder / "shop").mkdir()
    (folder / file).touch()
    with pytest.raises(SetupError, match=f"is a file. Give the module's name: {module}$"):
        load_process_types([file])


def test_a_failed_import_shows_the_users_lines_alone(folder):
    (folder / "broken_orders.py").write_text("1 / 0\n")
    with pytest.raises(SetupError, match="ZeroDivisionError") as raised:
        load_process_types(["broken_orders"])
    files = [line for line in str(raised.value).splitlines() if "File " in line]
    assert files == [f'  File "{folder / "broken_orders.py"}", line 1, in <module>']


def test_a_result_has_its_type_though_another_annotation_is_only_for_a_type_checker():
    process = Process("typed")

    @process.step()
    def known(ctx: NotImported) -> date: ...  # noqa: F821

    @process.step()
    def unknown(ctx) -> list[NotImported]: ...  # noqa: F821

    assert process.steps["known"].result_type.validate_python("2027-01-08") == date(2027, 1, 8)
    assert process.steps["unknown"].result_type.validate_python([{"a": 1}]) == [{"a": 1}]


@pytest.mark.parametrize("kind", ["class Order(BaseModel)", "@dataclass\nclass Order"])
@pytest.mark.parametrize("later", ["", "from decimal import Decimal"])
def test_an_input_may_use_a_name_that_comes_later_but_not_one_that_never_does(
    kind, later, tmp_path, monkeypatch
):
    imports = "from dataclasses import dataclass\nfrom pydantic import BaseModel\nfrom retoma import Process"
    process = "order = Process('order', input=Order)\norder.step()(id)"
    (tmp_path / f"{tmp_path.name}.py").write_text(
        f"{imports}\n{kind}:\n    price: Decimal\n{process}\n{later}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    if later:
        assert str(load_process_types([tmp_path.name])["order"].read(b'{"price": "1.50"}').price) == "1.50"
    else:
        with pytest.raises(SetupError, match="input of 'order' uses 'Decimal', which is not defined"):
            load_process_types([tmp_path.name])
