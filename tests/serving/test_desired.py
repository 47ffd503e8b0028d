import random

import pytest

from duetime.config.settings import ModelSettings, Traffic
from duetime.runtimes.sources import FoundModel
from duetime.serving.desired import Desired, next_step


def found(version, stamp="good"):
    return FoundModel("m", str(version), "", ModelSettings(), stamp)


def desire(*folders, count=1, **traffic):
    traffic = Traffic(**traffic)
    folders = sorted(
        (f if isinstance(f, FoundModel) else found(f) for f in folders), key=lambda f: -int(f.version)
    )
    trials = [each for each in folders if each.version in (*traffic.canary, traffic.shadow)]
    return Desired("m", tuple(each for each in folders if each not in trials), count, tuple(trials), traffic)


class Node:
    """Takes steps as the manager does. A version loads unless its stamp begins with "broken"."""

    def __init__(self, desired=None):
        self.loaded, self.failed, self.stable = {}, {}, None
        if desired:
            self.converge(desired)

    def step(self, desired):
        step = next_step(desired, self.loaded, self.failed, self.stable)
        self.loaded = {version: self.loaded[version] for version in step.keep}
        self.stable = step.stable
        assert self.stable is None or self.stable in self.loaded
        if step.load:
            (self.failed if step.load.stamp.startswith("broken") else self.loaded)[step.load.version] = (
                step.load
            )
        return step

    def converge(self, desired):
        """The stable version at each step."""
        history = []
        while (step := self.step(desired)).load:
            history.append(step.stable)
            assert len(history) < 20, "it never settles"
        return [*history, step.stable]


def test_the_old_version_serves_until_the_new_one_is_loaded():
    node = Node(desire(1))
    assert node.converge(desire(1, 2)) == ["1", "2"]
    assert list(node.loaded) == ["2"]


def test_a_version_outlives_its_folder_until_something_replaces_it():
    node = Node(desire(1))
    assert node.converge(desire(found(2, "broken"))) == ["1", "1"]
    assert node.converge(desire(2)) == ["1", "2"]


def test_a_failed_version_is_tried_again_only_when_it_changes():
    node = Node(desire(1, found(2, "broken")))
    assert node.converge(desire(1, found(2, "broken"))) == ["1"]
    assert node.converge(desire(1, found(2, "broken anew"))) == ["1", "1"]


def test_a_node_that_starts_on_a_broken_version_falls_back():
    assert Node(desire(1, 2, found(3, "broken"))).stable == "2"


def test_a_version_that_is_overwritten_with_a_broken_one_keeps_its_good_copy():
    node = Node(desire(1, 2))
    node.converge(desire(1, found(2, "broken")))
    assert node.loaded == {"2": found(2)}


def test_deleting_the_latest_rolls_back():
    assert Node(desire(1, 2)).converge(desire(1)) == ["2", "1"]


def test_an_unreadable_desire_changes_nothing():
    node = Node(desire(1, 2, count=2))
    assert node.converge(Desired("m", problem="half written")) == ["2"] and len(node.loaded) == 2


@pytest.mark.parametrize("trial", [{"canary": {"2": 0.1}}, {"shadow": "2"}])
def test_a_trial_is_loaded_beside_the_stable_version_and_then_promoted(trial):
    node = Node(desire(1))
    assert node.converge(desire(1, 2, **trial)) == ["1", "1"] and len(node.loaded) == 2
    assert node.converge(desire(1, 2)) == ["2"] and list(node.loaded) == ["2"]


def test_a_shadow_does_not_step_in_for_a_broken_version():
    assert Node(desire(found(1, "broken"), 2, shadow="2")).stable is None


def test_a_dropped_shadow_does_not_serve_while_the_next_version_loads():
    assert Node(desire(1, 2, shadow="2")).converge(desire(3)) == ["1", "3"]


def test_a_serving_version_that_becomes_the_shadow_serves_until_another_can():
    assert Node(desire(1, 2)).converge(desire(1, 2, shadow="2")) == ["2", "1"]


def test_canaries_that_take_everything_need_no_other_version():
    node = Node(desire(1))
    node.converge(desire(2, 3, canary={"2": 0.9, "3": 0.1}))
    assert (node.stable, sorted(node.loaded)) == ("2", ["2", "3"])


@pytest.mark.parametrize("seed", range(200))
def test_whatever_happens_to_the_folder_a_model_that_served_goes_on_serving(seed):
    chance, node = random.Random(seed), Node(desire(1))
    for _ in range(30):
        versions = chance.sample(range(1, 7), chance.randint(1, 4))
        folders = [found(version, chance.choice(["good", "good anew", "broken"])) for version in versions]
        trial = str(chance.randint(1, 6))
        traffic = chance.choice([{}, {"shadow": trial}, {"canary": {trial: chance.choice([0, 0.5])}}])
        desired = desire(*folders, count=chance.randint(1, 3), **traffic)
        if chance.random() < 0.5:  # the folder changes again before the node has caught up
            assert node.step(desired).stable is not None
            continue
        assert None not in node.converge(desired)
        assert len(node.loaded) <= desired.count + len(desired.trials)
        if desired.candidates and desired.candidates[0].stamp != "broken":
            assert node.loaded[node.stable] == desired.candidates[0]
