"""Archives, built in memory."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib

import inflate64

from feedkit._util.zstd import zstd


def zipped(files, method=zipfile.ZIP_DEFLATED, date=(2020, 1, 1, 0, 0, 0), zip64=False):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name, date)
            info.compress_type = method
            with archive.open(info, "w", force_zip64=zip64) as member:
                member.write(data)
    return buffer.getvalue()


def handmade_zip(data, packed, method, flags=0, size=None):
    """One member, with any method and flags."""
    sizes = zlib.crc32(data), len(packed), len(data) if size is None else size
    fields = struct.pack("<5H3I2H", 21, flags, method, 0, 33, *sizes, 5, 0)
    local = b"PK\3\4" + fields + b"a.csv" + packed
    central = b"PK\1\2\x15\0" + fields + bytes(14) + b"a.csv"
    return local + central + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, len(central), len(local), 0)


def deflate64_zip(data):
    deflater = inflate64.Deflater()
    return handmade_zip(data, deflater.deflate(data) + deflater.flush() if data else b"", 9)


def tarred(files, format=tarfile.PAX_FORMAT):
    """A name that ends in a slash is a folder, and text in place of bytes makes a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            if name.endswith("/"):
                info.type = tarfile.DIRTYPE
            elif isinstance(data, str):
                info.type, info.linkname = tarfile.SYMTYPE, data
            else:
                info.size = len(data)
            archive.addfile(info, io.BytesIO(data) if info.isreg() else None)
    return buffer.getvalue()


def with_tar_field(archive, offset, value):
    """Overwrites a part of the first header, and corrects its checksum."""
    header = bytearray(archive[:512])
    header[offset : offset + len(value)] = value
    header[148:156] = b" " * 8
    header[148:156] = b"%6o \0" % sum(header)
    return bytes(header) + archive[512:]


def gzip_member(data, fields):
    """With any of the optional header fields "extra", "name", "comment" and "crc"."""
    flags = {"crc": 2, "extra": 4, "name": 8, "comment": 16}
    values = {"extra": b"\4\0ab\0\0", "name": b"a.csv\0", "comment": b"hello\0"}
    header = b"\x1f\x8b\x08" + bytes([sum(flags[field] for field in fields)]) + bytes(6)
    header += b"".join(value for field, value in values.items() if field in fields)
    if "crc" in fields:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + gzip.compress(data)[10:]


PACKERS = {
    "zstd": zstd.compress,
    "zstd zip": lambda data: handmade_zip(data, zstd.compress(data), 93),
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "tar": lambda data: tarred({"2026-01-31/": b"", "2026-01-31/a.csv": data}),
    "zip": lambda data: zipped({"a.csv": data}),
    "zip-stored": lambda data: zipped({"a.csv": data}, zipfile.ZIP_STORED),
    "zip-bz2": lambda data: zipped({"a.csv": data}, zipfile.ZIP_BZIP2),
    "zip-lzma": lambda data: zipped({"a.csv": data}, zipfile.ZIP_LZMA),
    "zip64": lambda data: zipped({"a.csv": data}, zip64=True),
    "deflate64": deflate64_zip,
}
