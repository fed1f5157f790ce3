"""File names give the order of sections unambiguously, or are refused."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dicom_node.conversion.section_order import order_sections
from models.errors import InputDeclinedError

START_TIME = datetime(2026, 5, 4, 10, 15, 50, tzinfo=UTC)
TIME_FORMATS = ("%Y%m%d_%H%M%S", "%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%H.%M.%S", "%H%M%S")


def order_stems(stems, seed=0):
    files = [Path(f"{stem}.bmp") for stem in stems]
    random.Random(seed).shuffle(files)
    return [([file.stem for file in entry.files], entry.steps) for entry in order_sections(files)]


def format_time(offset_s, time_format=TIME_FORMATS[0]):
    return (START_TIME + timedelta(seconds=offset_s)).strftime(time_format)


@pytest.mark.parametrize(
    "stems",
    [
        [f"RCM_{format_time(index)}_{index + 1:03}" for index in range(50)],
        [f"RCM_{format_time(index)}" for index in range(50)],
        [f"z{depth}um" for depth in range(-16, 84, 2)],
        [f"z{depth / 2:+.1f}" for depth in range(-9, 90, 3)],
        [f"depth {depth / 2:g} µm" for depth in range(-3, 90, 3)],
        [f"{depth / 2:.1f}um".replace(".", ",") for depth in range(0, 90, 3)],
        [f"z-{depth}um" for depth in range(0, 100, 2)],
        [f"Stack 1.{index}" for index in range(1, 51)],
        [f"z{index / 10:.1f}" for index in range(50)],
        [f"z{index / 4:g}" for index in range(4, 8)],
        [f"z-{index:03}" for index in range(1, 51)],
        [f"scan-{index}" for index in range(1, 51)],
        [f"{index}" for index in range(100001, 100100)],
        [f"s{index}_z{2 * index - 8}um" for index in range(50)],
        [f"s{index}_{index * 7 % 11}mW" for index in range(50)],
    ],
    ids=lambda stems: stems[0],
)
def test_order_sections_unambiguous_names_gives_consecutive_steps(stems):
    assert order_stems(stems) == [(stems, tuple(range(len(stems))))]


@pytest.mark.parametrize(
    ("stems", "expected_reason"),
    [
        ([f"z{depth}um" for depth in range(-82, 18, 2)], "minus signs"),
        ([f"z{depth}um" for depth in range(-98, 2, 2)], "minus signs"),
        ([f"z{depth}um" for depth in range(-98, 0, 2)], "minus signs"),
        ([f"z{depth}" for depth in range(-98, 0, 2)], "minus signs"),
        ([f"scan{index}" for index in range(-5, 20)], "minus signs"),
        ([f"s{index}_z{98 - 2 * index}um" for index in range(50)], "do not give one order"),
        ([f"s{index}_z{2 * index + index // 9 * 2}um" for index in range(12)], "different orders"),
        ([f"s{index}_z{index**2}um" for index in range(9)], "too uneven"),
        ([format_time(index + index // 7) for index in range(50)], "times of day"),
        ([format_time(index + 10, "%H-%M-%S") for index in range(80)], "numbers repeat"),
        ([f"IMG_{index % 10000:04}" for index in range(9980, 10030)], "skip 9950"),
        ([f"z{index}_ch{channel}" for index in range(20) for channel in (1, 2)], "numbers repeat"),
        ([f"r{row}_c{column}" for row in range(8) for column in range(8)], "numbers repeat"),
        ([f"{index // 20}_{index}" for index in range(40)], "More than one number"),
        ([f"{stack}.{index}" for stack in (1, 2) for index in range(1, 10)], "or several"),
        (["1", "01", "2"], "numbers repeat"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_order_sections_ambiguous_names_declines(stems, expected_reason):
    with pytest.raises(InputDeclinedError, match=expected_reason):
        order_stems(stems)


@pytest.mark.parametrize("name_format", ["{0}_{1:03}", "Stack {0}.{1}", "{0}.{1:02}", "{2}_{1:03}"])
def test_order_sections_restarting_counter_gives_two_stacks(name_format):
    expected_stacks = [
        [name_format.format(stack, i, format_time(stack * 30 + i)) for i in range(1, count)]
        for stack, count in ((1, 31), (2, 15))
    ]
    actual_stacks = [stems for stems, _ in order_stems(expected_stacks[0] + expected_stacks[1])]
    assert actual_stacks == expected_stacks


@pytest.mark.parametrize("seed", range(4))
def test_order_sections_random_names_gives_true_steps_or_declines(seed):
    generator, accepted_count = random.Random(seed), 0
    for _ in range(100):
        indices = list(range(generator.randint(8, 120)))
        if generator.random() < 0.3:
            del indices[generator.randrange(2, len(indices) - 2)]
        first_index, width = generator.choice((0, 1, 95)), generator.choice((1, 3, 7))
        offset_s, interval_s = generator.randrange(86400), generator.choice((0.4, 1, 1.3, 2))
        time_format, step_um = generator.choice(TIME_FORMATS), generator.choice((1.52, 2, 4.5))
        name_format = generator.choice(
            (
                *("v{index}", "scan-{index}", "Stack 1.{index}", "{index}_830nm", "z{depth:g}um"),
                *("RCM_{time}_{index}", "{index}_{time}", "{index} z={depth:.2f}", "z{depth:+.2f}"),
            )
        )
        stems = [
            name_format.format(
                index=f"{first_index + index:0{width}}",
                time=format_time(offset_s + index * interval_s, time_format),
                depth=(index - 2) * step_um,
            )
            for index in indices
        ]
        try:
            actual_stacks = order_stems(stems, seed)
        except InputDeclinedError:
            assert "time" in name_format, stems
        else:
            assert actual_stacks == [(stems, tuple(indices))]
            accepted_count += 1
    assert accepted_count >= 90
