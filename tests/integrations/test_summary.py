from gemmtune.client.stats import FALLBACK, TUNED, Stats
from gemmtune.integrations.summary import summary_lines


def test_fallbacks_are_explained_and_not_counted_as_more_calls():
    lines = summary_lines(Stats.of({TUNED: 9, f"{FALLBACK}triton: renamed": 7}))

    assert lines[0] == "gemmtune saw 9 matrix products:"
    assert lines[-2].startswith("Of these, 7 calls fell back")
    assert lines[-1].strip().startswith("7 triton: renamed (it was tuned with another version")
