"""Packed feeds: what comes out, and what is refused."""

import bz2
import gzip
import io
import lzma
import struct
import subprocess
import sys
import tarfile
import traceback
import tracemalloc
import unicodedata
import zipfile
import zlib

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import feedkit
from feedkit import DownloadManager
from feedkit._util.zstd import zstd
from feedkit.unpack import turns
from feedkit.unpack.formats import identify
from tests.support import csv, read, until
from tests.support.http import chunked, ok, static, unsized
from tests.support.packing import PACKERS, deflate64_zip, gzip_member, handmade_zip, tarred, with_tar_field, zipped

BODY = csv(300)
GZIP, ZIP = gzip.compress(BODY), zipped({"a.csv": BODY})
XLSX = zipped({"[Content_Types].xml": b"<Types/>", "_rels/.rels": b"<a/>", "xl/workbook.xml": b"<b/>"})
ODS = zipped({"mimetype": b"application/vnd.oasis.opendocument.spreadsheet", "content.xml": b"<a/>"})


STAR = with_tar_field(tarred({"a.csv": BODY}, tarfile.USTAR_FORMAT), 257, b"1     1 \0     100000 ")
INCREMENTAL = with_tar_field(tarred({"a.csv": BODY}, tarfile.GNU_FORMAT), 345, b"14213531666\0" * 2)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


UNPACKED = {
    **{name: pack(BODY) for name, pack in PACKERS.items()},
    "wrapper folder and litter": zipped(
        {"out/": b"", "out/a.csv": BODY, "__MACOSX/out/._a.csv": b"x", "out/.DS_Store": b"x", "out\\Thumbs.db": b"x"}
    ),
    "a name that climbs": zipped({"../../../evil": BODY}),
    "zstd in frames, as pzstd writes it": b"".join(
        b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(part) for part in (BODY[:999], BODY[999:])
    ),
    "tar.zst": zstd.compress(tarred({"a.csv": BODY})),
    "spanned marker": b"PK\7\x08" + ZIP,
    "junk after a zip": ZIP + b"\n<!-- 0.2 s -->",
    "two gzip members": gzip.compress(BODY[:99]) + gzip.compress(b"") + gzip.compress(BODY[99:]),
    "newline after gzip": GZIP + b"\r\n\0\0",
    "newline before gzip": b"\n" + GZIP,
    "warning before zip": b"\nWarning: Undefined variable $x in /feed.php on line 3\n" + ZIP,
    "comment after gzip": GZIP + b"\n<!-- cached -->",
    "lzma": lzma.compress(BODY, lzma.FORMAT_ALONE, preset=0),
    "a file appended to a tar again": tarred({"a.csv": b"old"})[:1024] + tarred({"a.csv": BODY}),
    "BOM before zip": b"\xef\xbb\xbf" + ZIP,
    "two bz2 streams": bz2.compress(BODY[:99]) + bz2.compress(BODY[99:]),
    "two xz streams": lzma.compress(BODY[:99], preset=0) + bytes(4) + lzma.compress(BODY[99:], preset=0),
    "xz in a zip": handmade_zip(BODY, lzma.compress(BODY, preset=0), 95),
    "macOS tar.gz": gzip.compress(tarred({"./._a.csv": b"x", "./a.csv": BODY, "latest": "a.csv"})),
    "GNU tar with a long name": tarred({"n" * 200: BODY}, tarfile.GNU_FORMAT),
    "tar of a file named like a zip": tarred({"PK\3\4": BODY}),
    "70 KB of HTML after a zip": ZIP + b"<p>Thank you for your visit.</p>\n" * 2200,
    "1 MB of padding after a zip": ZIP + bytes(10**6),
    "zip with a long comment, and HTML": ZIP[:-2] + b"\xff\xff" + b"c" * 65535 + b"<p>Bye</p>",
    "warning before tar": b"Warning: Undefined variable $x in /feed.php on line 3\n" + tarred({"a.csv": BODY}),
    "tar by old star, without a magic": STAR,
    "incremental GNU tar": tarred({"a.csv": b"old"}, tarfile.GNU_FORMAT)[:1024] + INCREMENTAL,
    "five layers": gzip.compress(zipped({"a": bz2.compress(tarred({"a": GZIP}))})),
}


@pytest.mark.parametrize("packed", UNPACKED.values(), ids=UNPACKED)
def test_the_file_inside_comes_out(acme, packed):
    assert read(acme(packed)) == BODY


@pytest.mark.parametrize("packed", UNPACKED.values(), ids=UNPACKED)
def test_without_unpacking_it_is_stored_whole(acme, packed):
    assert read(acme(packed, unpack=False)) == packed


WHOLE = {
    "xlsx": XLSX,
    "ods": ODS,
    "PK": b"PK;name\n1;a\n",
    "BZh": b"BZh91AY&SY;name;price\n1;a;2\n",
    "ustar": b"a" * 257 + b"ustar  " + BODY,
    "Rar": b"Rar!;name\n",
    "UTF-16": BODY.decode().encode("utf-16"),
    "UTF-16 without a BOM": BODY.decode().encode("utf-16-be"),
    "Latin-1": "ý7zXZ;Müller\n".encode("latin-1"),
}


@pytest.mark.parametrize("body", WHOLE.values(), ids=WHOLE)
def test_workbooks_and_text_are_delivered_byte_for_byte(acme, body):
    assert read(acme(body)) == read(acme(zipped({"inner": body}))) == body


def test_the_same_file_packed_again_is_no_new_version(acme):
    manager = acme(ZIP, zipped({"new/b.csv": BODY}, date=(2026, 1, 1, 0, 0, 0)), GZIP, BODY)
    assert [manager.submit("acme").result()["changed"] for _ in range(4)] == [True, False, False, False]


DAMAGED = {
    "zip CRC": flipped(zipped({"a.csv": BODY}, zipfile.ZIP_STORED), 99),
    "zip data": flipped(ZIP, 99),
    "zip header": flipped(zipped({"__MACOSX/": b"", "a.csv": BODY}, zipfile.ZIP_STORED), 41),
    "half a zip": ZIP[: len(ZIP) // 2],
    "deflate64 data": handmade_zip(BODY, b"\xff" * 99, 9),
    "workbook": flipped(XLSX, 52),
    "half a gzip": GZIP[: len(GZIP) // 2],
    "gzip without its trailer": GZIP[:-8],
    "gzip CRC": flipped(GZIP, len(GZIP) - 6),
    "second gzip member": GZIP + flipped(GZIP, 0),
    "half a bz2": bz2.compress(BODY)[:-5],
    "half an xz": PACKERS["xz"](BODY)[:-5],
    "joined zips": zipped({"b.csv": b"1"}) + ZIP,
    "joined tars": tarred({"b.csv": b"1"}) + tarred({"a.csv": BODY}),
    "joined tars without a magic": STAR + STAR,
    "joined zips with HTML between": zipped({"b.csv": b"1"}) + b"<br>" * 20_000 + ZIP,
    "zip cut after a zip inside it": zipped({"a.zip": ZIP, "b.csv": BODY * 20}, zipfile.ZIP_STORED)[:80_000],
    "half a tar": tarred({"a.csv": BODY})[:2000],
    "tar cut between files": tarred({"README": b"x", "a.csv": BODY})[:1024],
    "tar header": flipped(tarred({"README": b"x", "a.csv": BODY}), 1030),
}


@pytest.mark.parametrize("unpack", [True, False])
@pytest.mark.parametrize("packed", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_archive_is_never_published(acme, packed, unpack):
    manager = acme(packed, unpack=unpack)
    with pytest.raises(feedkit.InvalidContent):
        read(manager)
    assert manager.get_feed_history("acme") == []


@pytest.mark.parametrize(
    ("packed", "kind"),
    [
        (handmade_zip(BODY, b"secret", 8, flags=1), "encrypted zip"),
        (handmade_zip(BODY, b"x", 98), "method 98"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "7z"),
        (b"Rar!\x1a\7\1\0", "rar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_cannot_unpack_is_named_and_can_be_stored_whole(acme, packed, kind):
    with pytest.raises(feedkit.InvalidContent, match=f"{kind}.*`unpack = false`"):
        read(acme(packed))
    assert read(acme(unpack=False)) == packed


def test_deflate64_without_its_extra_names_the_extra(acme, monkeypatch):
    manager = acme(deflate64_zip(BODY))
    monkeypatch.setitem(sys.modules, "inflate64", None)
    with pytest.raises(feedkit.InvalidContent, match=r"\.\[deflate64\]"):
        read(manager)


@pytest.mark.parametrize(
    "packed", [zipped({}), zipped({"out/": b""}), zipped({"a": b""}), tarred({}), gzip.compress(b"")], ids=len
)
def test_an_archive_with_nothing_in_it_is_empty(acme, packed):
    with pytest.raises(feedkit.FeedEmpty):
        read(acme(packed))


SEVERAL = {"README": b"hello", "out/Products.CSV": BODY, "out/stock\x1b.xml": b"<a/>"}


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_several_files_are_listed_and_member_picks_one(acme, pack):
    with pytest.raises(feedkit.MultipleFilesInZip, match=r"'README', 'out/Products.CSV', .*\\x1b.*`member`"):
        read(acme(pack(SEVERAL)))
    for member in "*.csv", "Products.CSV", "out/Products.CSV", "out/P*", "./out/P*", "out\\Products.CSV":
        assert read(acme(member=member)) == BODY
    with pytest.raises(feedkit.MultipleFilesInZip):
        read(acme(member="out/*"))
    with pytest.raises(feedkit.FeedNotFound, match=r"`member` matches no file.*README"):
        read(acme(member="*.json"))


def test_member_takes_a_name_as_it_is_and_reads_utf_8_that_is_not_flagged(acme):
    assert read(acme(zipped({"o.[1].csv": BODY, "o.1.csv": b"1"}), member="o.[1].csv")) == BODY
    assert read(acme(zipped({"M__rz": BODY, "b": b"1"}).replace(b"M__rz", "März".encode()), member="März")) == BODY


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_member_finds_a_name_however_its_accents_are_composed(acme, pack, stored, typed):
    packed = pack({unicodedata.normalize(stored, "März.csv"): BODY, "b": b"1"})
    assert read(acme(packed, member=unicodedata.normalize(typed, "Mär*"))) == BODY


def test_a_unicode_path_field_names_the_member_unless_it_was_renamed(acme):
    def named(crc_of):
        info, name = zipfile.ZipInfo("_.csv"), "€.csv".encode()
        info.extra = b"\xfe\xca\0\0" + struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(crc_of)) + name
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(info, BODY)
            archive.writestr("b", b"1")
        return buffer.getvalue()

    assert read(acme(named(b"_.csv"), member="€.csv")) == BODY
    assert read(acme(named(b"before.csv"), member="_.csv")) == BODY


@pytest.mark.parametrize("zero_blocks", [1, 2])
def test_old_headers_that_ant_leaves_after_the_end_are_no_second_archive(acme, zero_blocks):
    files = {f"{number}.txt": b"x" for number in range(10)} | {"a.csv": b"id\n1\n"}
    written = tarred(files)[: 22 * 512] + bytes(512 * zero_blocks)
    packed = written + written[len(written) - 10240 : 10240]
    assert read(acme(packed, member="a.csv")) == b"id\n1\n"
    with pytest.raises(feedkit.InvalidContent, match="several archives"):
        read(acme(packed + packed, member="a.csv"))


@pytest.mark.services
@pytest.mark.parametrize(
    "options", ["-H v7", "-H oldgnu", "-H ustar", "-H posix", "-G", "-g snapshot", "-H posix -G", "-V label", "-b 1"]
)
def test_each_kind_of_archive_that_gnu_tar_writes(acme, tmp_path, options):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.csv").write_bytes(BODY)
    packed = subprocess.check_output(["tar", "-c", *options.split(), "out"], cwd=tmp_path)
    assert read(acme(packed)) == BODY
    with pytest.raises(feedkit.FeedNotFound, match=r"which holds 'out/a\.csv'$"):
        read(acme(member="other"))


@pytest.mark.parametrize("fields", ["crc", "name comment", "extra name comment crc"])
def test_a_gzip_header_may_be_split_anywhere(acme, monkeypatch, fields):
    monkeypatch.setattr("feedkit.download.sources.transfer.GATHER", 1)  # so that the unpacker sees these very chunks
    start = bytes(range(256)) * 20
    first, second = gzip.compress(start, 0), gzip_member(BODY, fields.split())
    manager = acme(*(chunked([first + second[:cut], second[cut:]]) for cut in range(1, 32)))
    assert {read(manager) for _ in range(1, 32)} == {start + BODY}


def test_member_applies_to_whichever_layer_it_matches(acme):
    assert read(acme(zipped({"inner.zip": zipped(SEVERAL)}), member="*.csv")) == BODY
    assert read(acme(zipped({"README": b"x", "inner.zip": ZIP}), member="*.zip")) == BODY
    assert read(acme(GZIP, member="*.csv")) == BODY
    with pytest.raises(feedkit.FeedNotFound):
        read(acme(zipped({"error.txt": b"no export today"}), member="*.csv"))


def million_entries():
    entry = b"PK\1\2" + bytes(24) + b"\1\0" + bytes(16) + b"a"
    return b"PK\3\4" + entry * 10**6 + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 9, 9, 47 * 10**6, 4, 0)


def long_tar_header():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", pax_headers={"comment": "x" * 9_000_000}) as archive:
        archive.addfile(tarfile.TarInfo("a"))
    return buffer.getvalue()


def six_layers():
    return gzip.compress(UNPACKED["five layers"])


def nested_bomb():
    return gzip.compress(gzip.compress(gzip.compress(bytes(10**7)) * 2000, 1))


@pytest.mark.parametrize(
    ("make", "max_size", "message"),
    [
        (million_entries, "10GB", "list of files is over 4 MiB"),
        (long_tar_header, "10GB", "list of files is over 4 MiB"),
        (six_layers, "10GB", "more than 5 layers"),
        (nested_bomb, "10GB", "decompression bomb"),
        (lambda: handmade_zip(b"", b"x", 8, size=4 * 10**9), "3GB", "max_size"),
        (lambda: handmade_zip(b"", bz2.compress(bytes(10**7)) * 100, 12), "5MB", "max_size"),
        (lambda: deflate64_zip(bytes(10**7)), "5MB", "max_size"),
        (lambda: handmade_zip(b"", b"\0\0\5\0\x5d\0\0\0\x40" + bytes(99), 14, flags=2, size=9), "10GB", "limit"),
    ],
)
def test_a_hostile_archive_is_refused_in_bounded_memory(acme, folder, make, max_size, message):
    manager = acme(make(), max_size=max_size)
    tracemalloc.start()
    try:
        with pytest.raises((feedkit.InvalidContent, feedkit.FeedTooLarge), match=message):
            read(manager)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()
    assert [path.suffix for path in (folder / "work").iterdir()] == [".owner"]


PAYLOADS = st.builds(lambda unit, times, end: unit * times + end, st.binary(), st.integers(1, 3000), st.binary())
LAYERS = st.lists(st.sampled_from(sorted(PACKERS)), max_size=5)
ANYTHING = {"allow_empty": True, "allow_html": True, "strict": False, "cooldown": 0}


def wrapped(payload, layers):
    assume(not identify(payload) and not payload.lstrip().startswith(b"<"))
    for layer in layers:
        payload = PACKERS[layer](payload)
    return payload


@given(PAYLOADS, LAYERS, st.data())
def test_any_payload_in_any_nesting_and_chunking_comes_back(server, folder, monkeypatch, payload, layers, data):
    monkeypatch.setattr("feedkit.download.sources.transfer.GATHER", 1)  # so that the unpackers see these very chunks
    packed = wrapped(payload, layers)
    cuts = sorted({0, len(packed), *data.draw(st.sets(st.integers(0, len(packed))))})
    pieces = [packed[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    with DownloadManager(folder, defaults=ANYTHING) as manager:
        assert read(manager, uri=server.script("/feed", chunked(pieces))) == payload


@given(PAYLOADS, LAYERS, st.data())
def test_a_transfer_cut_anywhere_resumes_to_the_right_bytes(server, folder, payload, layers, data):
    packed = wrapped(payload, layers)
    cut = data.draw(st.integers(0, len(packed)))
    with DownloadManager(folder, defaults=ANYTHING) as manager:
        url = server.script("/feed", static(packed, cut=cut), static(packed))
        assert read(manager, uri=url, force_download=True) == payload


@given(PAYLOADS, LAYERS.filter(bool), st.sampled_from([ok, unsized]), st.data())
def test_an_archive_cut_anywhere_past_its_magic_is_right_or_refused(server, folder, payload, layers, send, data):
    packed = wrapped(payload, layers)
    first = next(cut for cut in range(513) if identify(packed[:cut]))
    url = server.script("/feed", send(packed[: data.draw(st.integers(first + 1, len(packed) - 1))]))
    with DownloadManager(folder, defaults=ANYTHING | {"retries": 0}) as manager:
        error = manager.submit("acme", uri=url).exception()
        assert isinstance(error, feedkit.InvalidContent) if error else read(manager, history=0) == payload


def test_only_archives_that_need_much_memory_wait_for_a_turn_and_a_cancel_ends_the_wait(server, new_manager):
    packed = {kind: PACKERS[kind](BODY) for kind in ("gzip", "zip", "tar", "xz", "zip-lzma")}
    manager = new_manager({kind: server.script(f"/{kind}", body) for kind, body in packed.items()})
    others = [turns.Turn(lambda: None) for _ in range(turns.AT_ONCE)]
    try:
        for turn in others:
            turn.take()
        waiting = {kind: manager.submit(kind) for kind in ("xz", "zip-lzma")}
        until(lambda: all(manager.status_download(kind).get("bytes") == len(packed[kind]) for kind in waiting))
        assert [read(manager, kind) for kind in ("gzip", "zip", "tar")] == [BODY] * 3
        assert not any(future.done() for future in waiting.values())
        assert manager.cancel_download("xz")
        until(lambda: workers_in(turns.Turn.take) == 1)
    finally:
        for turn in others:
            turn.give_back()
    assert waiting["zip-lzma"].result(30)["changed"]


def workers_in(function):
    stacks = [traceback.walk_stack(frame) for frame in sys._current_frames().values()]
    return sum(frame.f_code is function.__code__ for stack in stacks for frame, _ in stack)


@pytest.mark.parametrize("unpack", [True, False])
def test_a_cut_zstd_file_is_refused(acme, unpack):
    with pytest.raises(feedkit.InvalidContent, match="zstd is cut off"):
        read(acme(zstd.compress(BODY)[:-5], unpack=unpack))


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "zstd"}], ids=["file", "encoding"])
def test_zstd_may_ask_for_a_window_of_128_mib_and_no_more(acme, headers):
    def packed(window_log):
        compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
        return ok(compressor.compress(BODY) + compressor.flush(), headers)

    manager = acme(packed(27), packed(28))
    assert read(manager) == BODY
    with pytest.raises(feedkit.InvalidContent, match="more memory than the limit of 128 MiB"):
        read(manager)


def test_a_zstd_bomb_is_stopped(acme):
    with pytest.raises(feedkit.FeedTooLarge):
        read(acme(zstd.compress(b"a" * 50_000_000), max_size="5MB"))


@pytest.mark.parametrize(("count", "words"), [(2, "both"), (3, "all of these")])
def test_a_member_that_matches_several_files_says_so(acme, count, words):
    files = {f"{number}.csv": BODY for number in range(count)} | {"readme.txt": b"x"}
    with pytest.raises(feedkit.MultipleFilesInZip, match=rf"'1\.csv'.*; `member` matches {words}") as caught:
        read(acme(zipped(files), member="*.csv"))
    assert "readme" not in str(caught.value)


def test_a_zstd_header_without_a_control_byte_is_recognised():
    large_file_that_packs_badly = b"\x28\xb5\x2f\xfd\x84\x58" + b"size" + b"\x2c\x44\n" + b"x" * 20 + b"\0"
    assert identify(large_file_that_packs_badly).format.name == "zstd"
