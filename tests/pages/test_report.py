import re

import pytest

from gemmtune.errors import NotFound
from gemmtune.service.pages.report import collect_chapters, render_report
from tests.factories import H100, MI300X, make_result
from tests.pages.samples import layer_results, square


def test_a_labels_report_has_its_name_and_its_own_totals(database):
    labelled = [make_result(square(64), time_us=25), make_result(square(32), is_default=True, time_us=50)]
    database.backup.restore([*labelled, *layer_results(), make_result(target=H100)])
    database.labels.add(MI300X.id, "<llama>", [each.problem for each in labelled])
    [chapter] = collect_chapters(database, None, limit=1, with_evidence=0, label="<llama>")
    summary = chapter.summary
    assert (len(chapter.results), summary.results, summary.faster) == (1, 2, 1)
    assert (summary.mean_speedup, summary.weighted_speedup) == pytest.approx((2**0.5, 100 / 75))
    assert "<h1>Tuning report for <bdi>&lt;llama&gt;</bdi></h1>" in render_report([chapter])
    with pytest.raises(NotFound, match="<llama>"):
        collect_chapters(database, None, limit=1, with_evidence=0, label="lama")


def test_the_contents_lead_to_each_part_of_each_target(database):
    database.backup.restore([make_result(), make_result(target=H100)])
    report = render_report(collect_chapters(database, None, limit=5, with_evidence=1))
    anchors = re.findall('href="#([^"]*)"', re.search('aria-label="Contents">(.*?)</nav>', report, re.S)[1])
    assert len(set(anchors)) == 6
    assert all(f'id="{anchor}"' in report for anchor in anchors)
