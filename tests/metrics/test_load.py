import pytest

from duetime.metrics.load import CPU, LOOP, WINDOW, Demand, LoadWindow, workers_needed

S = 10**9


def demand(seconds, *, device=CPU, share=0.25, instances=1, on_loop=False):
    return Demand(object(), seconds * S, device, share, instances, on_loop)


@pytest.mark.parametrize(
    ("front_s", "demands", "need"),
    [
        (0, [], 0),
        (0.1, [demand(3)], 3),  # one instance cannot use the other cores
        (0.1, [demand(3, instances=2)], 1.5),
        (0.4, [demand(0.9) for _ in range(8)], 1.9),  # the cores run out
        (0.7, [demand(0.3, on_loop=True), demand(0.3, on_loop=True)], 1.3),  # the loop runs out
        (0.1, [demand(0.8, device="gpu0", share=1), demand(0.8, device="gpu0", share=1)], 1.6),
    ],
)
def test_the_need_is_that_of_whatever_runs_out_first(front_s, demands, need):
    window = LoadWindow(cores=4)
    window.record(S, {}, int(front_s * S), demands)
    assert window.load(0).need == pytest.approx(need)


def test_a_spike_leaves_the_window():
    window, needed = LoadWindow(cores=1), []
    window.record(S, {LOOP: S / 2}, 0, [demand(10, share=1)])
    assert window.load(0).utilisation == {LOOP: 0.5, CPU: 0}
    for _ in range(WINDOW + 1):
        needed.append(workers_needed([window.load(0)]))
        window.record(S, {}, 0, [])
    assert needed == [13, 7, 5, 4, 3, 1]
