from benchmarks import endurance


def test_a_short_endurance_run(monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    outcome = endurance.run(turns=70, seed=1, shortener="CompactionMiddleware")
    assert len(outcome.faults) >= 12
    assert outcome.faults["cut answer"]
    assert outcome.failures.keys() == {"refused message: CONTENT_REFUSED"}
    assert outcome.summaries
    assert outcome.cached_share > 0.8
