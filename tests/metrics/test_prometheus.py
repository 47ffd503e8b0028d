from prometheus_client.parser import text_string_to_metric_families

from duetime.metrics.meter import MAX_UNSORTED, Meter
from duetime.metrics.prometheus import render
from duetime.metrics.report import MAX_RETIRED_METERS, Report

MS = 10**6


def samples(report):
    families = text_string_to_metric_families("".join(render(report, {})))
    return [sample for family in families for sample in family.samples]


def one_answer(name, total_ns):
    meter = Meter()
    meter.answered("on_time", 2, total_ns // 4, total_ns // 2, total_ns)
    return Report({(name, "1"): meter}, queued={(name, "1"): 3})


def test_workers_reports_add_up_into_cumulative_buckets():
    total = Report()
    for total_ns in (1 * MS, 4 * MS, 60_000 * MS):
        total.add(one_answer("m", total_ns))
    found = {(s.name, s.labels.get("le"), s.labels.get("stage")): s.value for s in samples(total)}
    buckets = [
        found["duetime_latency_seconds_bucket", le, None] for le in ("0.0005", "0.001", "0.005", "+Inf")
    ]
    assert buckets == [0, 1, 2, 3]
    assert found["duetime_latency_seconds_sum", None, None] == 60.005
    assert found["duetime_stage_seconds_sum", None, "reply"] == 60.005 / 4
    assert found["duetime_queue_depth", None, None] == 9


def test_no_answer_is_lost_between_sortings():
    meter, total = Meter(), Meter()
    for number in range(2 * MAX_UNSORTED + 7):
        meter.answered("on_time", 1, number, 0, number)
        meter.ran(1, 1, 1)
    total.add(meter)
    assert total.queue.count == number + 1 and total.queue.sum == sum(range(number + 1))


def test_a_models_name_stays_one_label():
    name = 'a"} 1\\é{'
    assert {sample.labels.get("model") for sample in samples(one_answer(name, MS))} == {name, None}


def test_only_the_latest_unloaded_versions_keep_their_series():
    report = Report({("m", str(version)): Meter() for version in range(200)})
    report.forget_oldest({("m", "0")})
    assert [int(version) for _, version in report.meters] == [0, *range(200 - MAX_RETIRED_METERS, 200)]
