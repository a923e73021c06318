import pytest

import markovkit as mk


def test_examples_take_dashes_arguments_and_keywords():
    assert mk.read("example:mars-rover").states == mk.examples.mars_rover().states
    forest = mk.read("example:forest,size=100", discount=0.5)
    assert (len(forest.states), forest.discount) == (100, 0.5)


def test_environments_take_text_booleans_and_lists():
    assert len(mk.read("gym:FrozenLake-v1,map_name=8x8").states) == 64
    lake = mk.read("gym:FrozenLake-v1,desc=['SF', 'FG'], is_slippery=false")
    assert (len(lake.states), lake.pairs.longest_row()) == (4, 1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere.csv", {}, "no file nowhere.csv"),
        (__file__, {}, "suffix does not name a format"),
        ("example:forest", {"sheet": "a"}, "not a workbook"),
        ("example:forst", {}, "Choose from .*forest"),
        ("example:forest,trees=3", {}, "It takes size="),
        ("example:forest,size=many", {}, "many"),
        ("example:forest,100", {}, "keyword=value"),
        ("gym:FrozenLak-v1", {}, "Did you mean"),
        ("gym:FrozenLake-v1,map_name=9x9", {}, "9x9"),
    ],
)
def test_a_bad_source_says_what_is_wrong(source, options, message):
    with pytest.raises(mk.ModelError, match=message):
        mk.read(source, **options)
