"""The checks, `records()`, diffs and `probe` see the same records, and those are what `csv`, lxml and `json` read."""

import itertools
import random

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedkit import FeedShrank
from tests.records import generated
from tests.records.generated import exactly
from tests.support import read

SEEDS = st.integers(0, 2**32)
each_format = pytest.mark.parametrize("format", generated.FORMATS)
_numbers = itertools.count()


@each_format
@given(seed=SEEDS)
def test_no_block_end_splits_a_record_and_the_law_of_diffs_holds(format, seed):
    generated.try_seed(format, seed)


@each_format
@given(seed=SEEDS)
def test_a_damaged_file_is_read_alike_wherever_its_blocks_end(format, seed):
    generated.try_damaged(format, seed)


@each_format
@settings(max_examples=settings().max_examples // 3)
@given(seed=SEEDS)
def test_all_that_reads_records_sees_the_same(new_manager, tmp_path, format, seed):
    generate, record_settings = generated.FORMATS[format]
    body, expected = next(generate(random.Random(seed)))
    source, feed_id, validated = tmp_path / "export", f"feed{next(_numbers)}", []
    feed = {"location": source.as_uri(), **attrs.asdict(record_settings)}
    feed["validate"] = lambda stream: validated.append(list(stream.records()))
    source.write_bytes(body)
    with new_manager({feed_id: feed}) as manager:
        with manager.get_feed(feed_id) as stream:
            assert (
                list(map(exactly, stream.records())) == list(map(exactly, validated[0])) == list(map(exactly, expected))
            )
        changes = list(manager.feed_cache.diff(feed_id, old=None))
        generated.require_law_of_diffs(changes, [], expected, record_settings.key)
        probed = manager.probe(feed_id)
        assert (probed["records"], probed["left_out"]) == (
            len(expected),
            generated.left_out(expected, record_settings.key),
        )


# A whole file around some records, and one record whose text has a false border in it.
FALSE_BORDERS = {
    "table": ("id,text\n%s", 'P%d,"a\nP0,b\n"\n', ""),
    "xml": ("<rss><channel>%s</channel></rss>", "<item><id>%d</id><![CDATA[</item><item>]]><!--</item>--></item>", ""),
    "json": ("[%s]", '{"id":%d,"text":"},{\\"id\\":0","inner":[{"id":0},{"id":0}]}', ","),
    "json lines": ("%s", '{"id":%d,"text":"}\\n{"}\n', ""),
}


@pytest.mark.parametrize(("around", "record", "between"), FALSE_BORDERS.values(), ids=FALSE_BORDERS)
@settings(max_examples=5)
@given(count=st.integers(100, 9000))
def test_the_checks_count_those_records(new_manager, server, around, record, between, count):
    whole, half = ((around % between.join(record % n for n in range(some))).encode() for some in (count, count // 2))
    feed_id = f"feed{next(_numbers)}"
    with new_manager({feed_id: {"location": server.script(f"/{feed_id}", whole, half), "cooldown": 0}}) as manager:
        read(manager, feed_id)
        with pytest.raises(FeedShrank, match=f"{count // 2:,} of the last version's {count:,} "):
            read(manager, feed_id)
        with manager.get_feed(feed_id, history="held") as stream:
            assert sum(1 for _ in stream.records()) == count // 2
