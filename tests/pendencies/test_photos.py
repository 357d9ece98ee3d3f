"""Whatever a phone or an editor saves ends up in the terminals' profile."""

import asyncio
import base64
import io
import json
import random
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import httpx
import psutil
import pytest
from fastapi import FastAPI
from PIL import Image, ImageCms, JpegImagePlugin

from retoma_reception.access.templates import HANDLING, LARGE_BODY, UploadRoute
from retoma_reception.children import WORKERS
from retoma_reception.photos.conversion import convert
from retoma_reception.photos.profile import BadPhoto, is_in_profile
from retoma_reception.places import MAX_WAITING, Busy, Places
from tests.harness import until
from tests.pendencies.site import NAME, PHOTO, digest
from tests.processes.site import holding

# Top left, top right, bottom left and bottom right.
CORNERS = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (128, 128, 128)]
WHITE = (255, 255, 255)
# How a camera that writes this orientation stores an upright scene.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def scene(width=900, height=1200):
    corners = Image.new("RGB", (2, 2))
    corners.putdata(CORNERS)
    return corners.resize((width, height), Image.Resampling.NEAREST)


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(image, orientation, kind="JPEG"):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x013B: "Test Person"})
    return saved(image.transpose(STORED[orientation]), kind, exif=exif.tobytes())


def check(jpeg, size=(600, 800), corners=CORNERS):
    """By Pillow's reading of the file, not by the code under test."""
    image = Image.open(io.BytesIO(jpeg))
    assert (image.format, image.mode, image.size) == ("JPEG", "RGB", size)
    assert JpegImagePlugin.get_sampling(image) == 2
    assert [name for name, _ in image.applist] == ["APP0"]
    assert "progressive" not in image.info
    assert 1024 <= len(jpeg) <= 100_000
    places = [(image.width * x // 20, image.height * y // 20) for y in (9, 11) for x in (9, 11)]
    for place, colour in zip(places, corners, strict=False):
        assert image.getpixel(place) == pytest.approx(colour, abs=12)
    assert is_in_profile(jpeg)


def png_claiming(width, height):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(100)))


@pytest.mark.parametrize(
    ("kind", "orientation"),
    [*(("JPEG", n) for n in STORED), *((kind, 6) for kind in ("PNG", "WEBP", "HEIF", "AVIF", "TIFF"))],
)
def test_rotation_and_mirroring_are_applied_once(kind, orientation):
    check(convert(turned(scene(330, 440), orientation, kind)), (330, 440))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": "4:4:4", "comment": "Test Person"}),
        ("JPEG", "RGB", {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}),
        ("JPEG", "RGB", {"icc_profile": b"damaged", "exif": b"Exif\0\0damaged"}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (90, 120))]}),
        ("BMP", "RGB", {}),
        ("GIF", "RGB", {}),
    ],
)
def test_other_encodings_give_the_same_picture(kind, mode, options):
    check(convert(saved(scene().convert(mode), kind, **options)))


def test_what_is_transparent_becomes_white():
    image = scene().convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 450, 600))
    for each in (image, image.quantize(8)):
        check(convert(saved(each, "PNG")), corners=[WHITE, *CORNERS[1:]])


def test_sixteen_bit_grey_keeps_its_shade():
    check(convert(saved(Image.new("I;16", (600, 800), 100 * 257), "PNG")), corners=[(100, 100, 100)])


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ((1920, 1080), (600, 338)),
        ((150, 200), (300, 400)),
        ((300, 200), (450, 300)),
        ((900, 2400), (400, 800)),
        ((3000, 600), (600, 300)),
        ((1201, 1601), (600, 800)),
    ],
)
def test_any_shape_is_scaled_and_padded_to_what_all_makers_take(given, size):
    check(convert(saved(scene(*given))), size)


def test_noise_is_compressed_until_it_fits():
    noise = Image.frombytes("RGB", (600, 800), random.Random(0).randbytes(600 * 800 * 3))
    check(convert(saved(noise, "BMP")), corners=[])


@pytest.mark.parametrize("size", [(600, 800), (400, 300), (200, 400), (600, 600)])
def test_a_photo_in_the_profile_is_known_without_decoding_it(size):
    assert is_in_profile(saved(scene(*size)))
    assert is_in_profile(saved(scene(*size), optimize=True, restart_marker_rows=1))


OUTSIDE = {
    "wide": lambda: saved(scene(601, 800)),
    "high": lambda: saved(scene(600, 801)),
    "small": lambda: saved(scene(300, 399)),
    "narrow": lambda: saved(scene(399, 800)),
    "grey": lambda: saved(scene(600, 800).convert("L")),
    "4:4:4": lambda: saved(scene(600, 800), subsampling="4:4:4"),
    "progressive": lambda: saved(scene(600, 800), progressive=True),
    "with EXIF": lambda: turned(scene(600, 800), 3),
    "with a comment": lambda: saved(scene(600, 800), comment="Test Person"),
    "followed by another": lambda: PHOTO + PHOTO,
    "cut short": lambda: PHOTO[:-100],
    "without its tables": lambda: PHOTO[:20] + PHOTO[PHOTO.index(b"\xff\xc0") :],
    "with no picture": lambda: PHOTO[:20] + bytes(2000) + PHOTO[-2:],
}


@pytest.mark.parametrize("make", OUTSIDE.values(), ids=OUTSIDE)
def test_anything_else_is_not_passed_unchanged(make):
    assert not is_in_profile(make())


@pytest.mark.parametrize(
    ("data", "status", "named"),
    [
        (PHOTO[:-2000], 422, "cut short"),
        (b"BM but no picture", 422, "damaged"),
        (saved(scene(40, 400)), 422, "40 by 400"),
        (png_claiming(9000, 9000), 413, "9000 by 9000"),
        (png_claiming(60_000, 60_000), 413, "limit"),
    ],
    ids=["cut short", "damaged", "tiny", "large", "huge"],
)
def test_a_photo_that_cannot_be_used_is_refused_with_its_cause(data, status, named):
    with pytest.raises(BadPhoto) as refused:
        convert(data)
    assert refused.value.status == status
    assert named in refused.value.reason


def test_only_so_many_wait_for_a_place():
    async def crowd():
        places, inside, leave = Places(5), [], asyncio.Event()

        async def enter():
            async with places.take(2):
                inside.append(1)
                await leave.wait()

        tasks = [asyncio.create_task(enter()) for _ in range(2 + MAX_WAITING)]
        await asyncio.sleep(0)
        with pytest.raises(Busy):
            await enter()
        assert len(inside) == 2
        leave.set()
        await asyncio.gather(*tasks)
        await enter()

    asyncio.run(crowd())


@pytest.fixture(scope="module")
def d(deploy_for_module):
    return deploy_for_module("reception", "pendency", env={"RETOMA_PENDENCY_MIN_AGE": 3600})


@pytest.fixture(scope="module")
def large():
    """48 megapixels, on its side."""
    return turned(scene(6000, 8000), 6)


def workers(d):
    return psutil.Process(d.children[0].pid).children()


def stored(d, person):
    return [row["data"] for row in d.sql("select data from templates where person = $1", person)]


def end(processes):
    for process in processes:
        process.kill()
    until(lambda: not any(process.is_running() for process in processes))


def test_a_photo_is_converted_once_and_outside_reception(d, site_in, large):
    site = site_in(d).connect()
    site.enrol(photo=large + bytes(20 * 2**20))
    site.enrol(photo=large)
    site.settle()
    (photo,) = stored(d, site.person)
    check(photo)
    assert site.held(site.devices[0]) == {site.person: digest(photo)}
    libraries = [each.path for each in psutil.Process(d.children[0].pid).memory_maps()]
    assert not [path for path in libraries if Path(path).name.startswith("_imaging")]

    end(workers(d))
    assert site.enrol(photo=large) is None
    assert site.enrol(photo=photo) is None
    assert not workers(d)


def test_a_crowd_of_photos_shares_a_few_workers_and_a_bad_one_spoils_no_other(d, site_in):
    site, photo = site_in(d), saved(scene(), "PNG")
    files = [photo, photo[:-500], png_claiming(9000, 9000), b"%PDF-1.7"] * 3

    def put(person, file):
        body = {"name": NAME, "data": base64.b64encode(file).decode(), "devices": site.devices}
        return d.http.put(f"/v1/people/{person}/templates/face", json=body).status_code

    with ThreadPoolExecutor(len(files)) as pool:
        assert list(pool.map(put, site.people(len(files)), files)) == [202, 422, 413, 422] * 3
    assert 0 < len(workers(d)) <= WORKERS


def once_taken_in(d, put):
    """Holds reception's look at the stored photo behind a lock, as a finished query leaves no trace."""
    asking = """
        select from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock'
            and query like 'select data from templates%'
    """
    with holding(d, "lock table templates"):
        begun = put()
        until(lambda: d.sql(asking))
    return begun


@pytest.mark.parametrize("later", ["photo", "erasure"])
def test_a_slow_photo_stalls_nobody_else_and_does_not_overtake_a_later_change(d, site_in, later):
    site, slow = site_in(d), saved(scene(), "PNG")
    person, other, warming = site.people(3)
    end(workers(d))
    site.enrol(warming, photo=slow)
    (worker,) = workers(d)
    worker.suspend()
    with ThreadPoolExecutor() as pool:
        try:
            first = once_taken_in(d, lambda: pool.submit(site.enrol, person, photo=slow))
            if later == "photo":
                second = pool.submit(site.enrol, person)
            else:
                second = pool.submit(site.call, "DELETE", f"/people/{person}")
            site.enrol(other)
            site.pendency(person=other)
            assert not first.done()
        finally:
            worker.resume()
    assert first.result()
    assert second.result()
    assert stored(d, person) == ([PHOTO] if later == "photo" else [])


@pytest.mark.parametrize("later", ["photo", "erasure"])
def test_a_body_that_is_slow_to_arrive_neither_delays_nor_undoes_a_later_change(d, site_in, later):
    site, is_being_read, may_end = site_in(d), threading.Event(), threading.Event()
    site.enrol(photo=saved(scene(), "PNG"))
    data = base64.b64encode(saved(scene(), "BMP")).decode()

    def body():
        # More than the sockets hold.
        yield b" " * 24 * 2**20
        is_being_read.set()
        may_end.wait(60)
        yield json.dumps({"name": NAME, "data": data, "devices": site.devices}).encode()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(d.http.put, f"/v1/people/{site.person}/templates/face", content=body())
        assert is_being_read.wait(60)
        site.enrol() if later == "photo" else site.call("DELETE", f"/people/{site.person}")
        may_end.set()
    assert first.result().status_code == 409
    assert stored(d, site.person) == ([PHOTO] if later == "photo" else [])


@pytest.mark.parametrize("says_length", [True, False])
def test_a_crowd_of_large_photos_takes_the_memory_of_a_few(d, site_in, says_length):
    site, reception = site_in(d), psutil.Process(d.children[0].pid)
    photo, before = PHOTO + bytes(19 * 10**6), reception.memory_info().rss
    data = base64.b64encode(photo).decode()
    body, most = json.dumps({"name": NAME, "data": data, "devices": site.devices}).encode(), [before]
    with ThreadPoolExecutor(12) as pool:
        paths = [f"/v1/people/{person}/templates/face" for person in site.people(12)]
        puts = [
            pool.submit(d.http.put, path, content=body if says_length else iter([body]), timeout=120)
            for path in paths
        ]
        while wait(puts, 0.01).not_done:
            most.append(reception.memory_info().rss)
    assert [put.result().status_code for put in puts] == [202] * 12
    assert max(most) - before < 9 * len(photo)


def test_the_routes_that_take_templates_share_their_room():
    app, inside, crowds = FastAPI(), set(), []

    async def upload(person: str):
        inside.add(person)
        crowds.append(len(inside))
        # Lets in all that there is room for.
        for _ in range(100):
            await asyncio.sleep(0)
        inside.remove(person)

    for route in ("a", "b"):
        app.router.add_api_route(
            f"/{route}/{{person}}", upload, methods=["PUT"], route_class_override=UploadRoute
        )

    async def crowd():
        paths = [f"/{route}/{route}{number}" for route in "ab" for number in range(HANDLING)]
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:
            await asyncio.gather(*(http.put(path, content=bytes(LARGE_BODY + 1)) for path in paths))

    asyncio.run(crowd())
    assert (len(crowds), max(crowds)) == (2 * HANDLING, HANDLING)
