import numpy as np
import pytest

import kernelbay
from kernelbay import Op
from tuning.rivals import RECORDS, RIVALS, Blocked, Blocks, Clock, Delegating, add_delegate, adder, plugin

X = np.arange(12, dtype=np.float32)
ZEROS = np.zeros(12, np.float32)


def name_of(candidate):
    return candidate.entry.kernel_id.name


def by_name(choice):
    return {name_of(candidate): candidate for candidate in choice.candidates}


def chosen(runtime, x=X, **options):
    return name_of(runtime.explain("Add", [x, x], **options).chosen)


def test_the_fastest_wins_and_a_later_process_knows(start):
    first = start(**RIVALS)
    assert chosen(first) == "usual"
    choice = first.tune("Add", [X, X])
    assert [name_of(found) for found in choice.candidates] == ["quick", "usual", "numpy"]
    assert [found.seconds for found in choice.candidates] == pytest.approx([3e-4, 8e-4, 1e-3])
    later = start(**RIVALS).explain("Add", [X, X])
    assert (name_of(later.chosen), later.source) == ("quick", "stored record")
    assert later.chosen.record.seconds == choice.chosen.seconds
    assert all(text in str(later) for text in ("300 µs ± 0.0%", "2.67× the time", "stored record", "e-08"))


def test_a_near_tie_goes_to_the_default(start):
    runtime = start(a=plugin(adder("usual", 5e-4, priority=90), adder("barely", 4.85e-4)))
    choice = runtime.tune("Add", [X, X])
    assert name_of(choice.chosen) == "usual"
    assert "near tie" in by_name(choice)["barely"].reason


def test_a_lucky_screening_does_not_win_the_final(start):
    calls = []

    def lucky_at_first(a, b):
        # The check and the screening's 15 rounds of two runs make 31 calls.
        Clock.claimed = 3e-4 if len(calls) <= 31 else 6e-4
        return a + b

    runtime = start(a=plugin(adder("usual", 5e-4, priority=90), adder("lucky", 0, lucky_at_first, calls)))
    assert name_of(runtime.tune("Add", [X, X]).chosen) == "usual"
    assert len(calls) > 31


def test_the_reference_can_win_but_not_against_a_kernel_it_never_met(start):
    slow = plugin(adder("slow", 5e-3))
    assert start(a=slow).tune("Add", [X, X]).chosen.backend == "ref"
    assert chosen(start(a=slow, b=plugin(adder("new", 1e-4, priority=90)))) == "new"


def raising(a, b):
    raise RuntimeError("no good")


def scribbling(a, b):
    result = a + b
    a[0] = 7
    return result


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (np.subtract, "in place of"),
        (lambda a, b: np.zeros_like(a), "in place of"),
        (lambda a, b: (a + b).astype(np.float16).astype(np.float32), "allowed"),
        (lambda a, b: (a + b)[1:], "returned float32[11]"),
        (raising, "RuntimeError: no good"),
        (scribbling, "changed its input A"),
    ],
)
@pytest.mark.parametrize("constants", [(), (1,)])
def test_a_wrong_kernel_cannot_win_on_the_callers_zeros(start, compute, reason, constants):
    runtime = start(a=plugin(adder("wrong", 1e-6, compute, priority=99), adder("right", 5e-4)))
    zeros = ZEROS.copy()
    choice = runtime.tune("Add", [zeros, zeros], constants)
    assert name_of(choice.chosen) == "right"
    assert reason in by_name(choice)["wrong"].reason
    assert by_name(choice)["wrong"].seconds is None
    assert not zeros.any()
    np.testing.assert_array_equal(runtime.run("Add", [X, X]), 2 * X)


def test_a_kernel_that_is_right_only_at_first_cannot_win(start):
    calls = []

    def right_once(a, b):
        return a + b if len(calls) == 1 else a - b

    fading = adder("fading", 1e-4, right_once, calls, priority=99)
    assert start(a=plugin(fading)).tune("Add", [X, X]).chosen.backend == "ref"


def test_a_wrong_kernel_is_excluded_at_every_shape_until_it_changes(start):
    calls = []
    wrong = adder("wrong", 1e-4, np.subtract, calls)
    start(a=plugin(wrong, fingerprint="1")).tune("Add", [X, X])
    calls.clear()
    later = start(a=plugin(wrong, fingerprint="1"), threads=1)
    long = np.ones(999, np.float32)
    assert "known to be wrong" in by_name(later.tune("Add", [long, long]))["wrong"].reason
    with pytest.raises(kernelbay.NoKernelError, match="known to be wrong"):
        later.run("Add", [X, X], backend="a")
    assert not calls
    assert chosen(start(a=plugin(adder("wrong", 1e-4), fingerprint="2"))) == "wrong"


def test_a_reference_that_is_not_dependable_disqualifies_nothing(start):
    doubtful = adder("doubtful", 0, np.subtract, priority=0)
    doubtful.dependable = False
    runtime = start(ref=plugin(doubtful), a=plugin(adder("right", 1e-4)))
    assert name_of(runtime.tune("Add", [X, X]).chosen) == "right"


def test_settings_are_tuned_and_used_only_where_still_proposed(start):
    kernel = Blocked({1: 6e-4, 2: None, 3: 3e-4, 4: 5e-4})
    rivals = {"a": plugin(kernel, perf_records=RECORDS)}
    choice = start(**rivals).tune("Add", [X, X])
    assert choice.chosen.record == Blocks((3, 1))
    assert [trial.fault is None for trial in choice.chosen.trials] == [True, True, True, False]
    later = start(**rivals)
    for length, block in [(15, 3), (16, 4), (13, 1), (24, 1)]:  # the last is in another bucket
        later.run("Add", [np.ones(length, np.float32)] * 2)
        assert kernel.used[-1] == block


def test_wrong_default_settings_give_way_to_the_next(start):
    kernel = Blocked({2: None, 1: 6e-4})
    rivals = {"a": plugin(kernel, perf_records=RECORDS)}
    start(**rivals).tune("Add", [X, X])
    assert start(**rivals).explain("Add", [np.ones(64, np.float32)] * 2).chosen.record == Blocks((1, 1))


def test_a_delegate_displaces_ours_when_it_wins_and_until_its_backend_changes(start):
    ours = plugin(Delegating(), perf_records=RECORDS, delegates=[add_delegate("ours", 6e-4, priority=100)])

    def implementation(runtime):
        return runtime.explain("Add", [X, X]).chosen.record.implementation

    def theirs(fingerprint):
        return plugin(delegates=[add_delegate("theirs", 3e-4)], fingerprint=fingerprint)

    start(a=ours).tune("Add", [X, X])
    assert implementation(start(a=ours, b=theirs("1"))) == "ours"
    start(a=ours, b=theirs("1"), tune=True).run("Add", [X, X])  # the newcomer makes the record incomplete
    assert implementation(start(a=ours, b=theirs("1"))) == "theirs"
    assert implementation(start(a=ours, b=theirs("2"))) == "ours"
    assert implementation(start(a=ours)) == "ours"


def test_a_wrong_delegate_is_excluded_and_its_kernel_is_not(start):
    rivals = {
        "a": plugin(Delegating(), perf_records=RECORDS, delegates=[add_delegate("ours", 6e-4)]),
        "b": plugin(delegates=[add_delegate("theirs", 1e-4, np.subtract, priority=200)]),
    }
    start(**rivals).tune("Add", [X, X])
    assert start(**rivals).explain("Add", [X[:3], X[:3]]).chosen.record.implementation == "ours"


def test_a_stored_winner_is_asked_again(start):
    even = adder("even", 3e-4, declines=lambda call: "odd" if call.outputs[0].size % 2 else None)
    runtime = start(a=plugin(adder("usual", 8e-4, priority=90), even))
    runtime.tune("Add", [X, X])
    assert (chosen(runtime, X[:10]), chosen(runtime, X[:11])) == ("even", "usual")


def test_a_kernel_for_one_value_of_a_constant_is_checked_with_it(start):
    def only_two(call):
        return None if call.input(1).value is not None and call.input(1).tolist() == [2] else "not a square"

    square = kernelbay.kernel("Pow", name="square", declines=only_two)(lambda x, _: x * x)
    choice = start(a=plugin(square)).tune("Pow", [X, np.float32(2)], constants=[1])
    assert name_of(choice.chosen) == "square"
    assert choice.chosen.error < 1e-6


def test_records_are_keyed_on_threads_layout_constants_and_a_pin_outranks_them(start):
    runtime = start(**RIVALS)
    runtime.tune("Add", [X, X])
    assert chosen(runtime) == "quick"
    assert chosen(runtime, constants=[1]) == "usual"
    assert chosen(runtime, np.ones(24, np.float32)[::2]) == "usual"
    assert chosen(runtime, backend="a") == "usual"
    assert chosen(start(**RIVALS, threads=1)) == "usual"


def test_tables_pick_up_a_new_winner(start):
    calls = []
    runtime = start(a=plugin(adder("usual", 8e-4, priority=90), adder("quick", 3e-4, calls=calls)))
    prepared = runtime.prepare("Add", [X, X], constants=[1])
    for run, constants in [(lambda: runtime.run("Add", [X, X]), []), (lambda: prepared(X), [1])]:
        run()
        generation = runtime.dispatcher.generation
        runtime.tune("Add", [X, X], constants)
        assert runtime.dispatcher.generation != generation
        calls.clear()
        np.testing.assert_array_equal(run(), 2 * X)
        assert len(calls) == 1


def test_512_lengths_cause_ten_tunings_and_a_second_process_none(start):
    rivals = {"a": plugin(adder("one", 8e-4), adder("two", 3e-4))}
    for expected in (10, 0):
        runtime = start(**rivals, tune=True)
        before = runtime.dispatcher.generation
        for length in range(1, 513):
            runtime.run("Add", [np.ones((length, 3), np.float32)] * 2)
        assert runtime.dispatcher.generation - before == expected


def test_an_in_place_call_is_applied_once(start):
    x = X.copy()
    start(a=plugin(adder("one", 8e-4), adder("two", 3e-4)), tune=True).run("Add", [x, x], out=x)
    np.testing.assert_array_equal(x, 2 * X)


def test_indices_are_kept_and_a_bad_one_is_not_the_kernels_fault(start):
    @kernelbay.kernel("Gather", dtypes=["float32"])
    def take(data, indices, *, axis):
        if indices.max() >= data.shape[axis]:
            raise kernelbay.OutOfRangeError("index out of range")
        return np.take(data, indices, axis)

    runtime = start(a=plugin(take), tune=True)
    with pytest.raises(IndexError):
        runtime.run("Gather", [X, [99]])
    assert by_name(runtime.tune("Gather", [X, [11]]))["take"].error is not None


def test_a_spent_budget_leaves_the_default(start):
    calls = []
    steps = []
    runtime = start(a=plugin(adder("usual", 8e-4, priority=90), adder("quick", 3e-4, calls=calls)))
    choice = runtime.tune("Add", [X, X], budget=1e-9, progress=lambda *step: steps.append(step))
    assert name_of(choice.chosen) == "usual"
    assert "time ran out" in by_name(choice)["quick"].reason
    assert not calls
    assert steps == [(done, 5) for done in range(6)]
    with pytest.raises(kernelbay.ArgumentError, match="budget"):
        runtime.tune("Add", [X, X], budget=0)


def test_a_verdict_holds_for_like_calls_while_the_backends_stay(start):
    def verdict(runtime, op="Softmax", x=X):
        return runtime.dispatcher.records.verdict("form", runtime.request(op, [x]).call, "cpu")

    first = start()
    for answer in ("expanded", "fused"):
        first.dispatcher.records.add_verdict("form", first.request("Softmax", [X]).call, "cpu", answer)
        first.dispatcher.records.save()
    assert verdict(first) == verdict(start(), x=X[:9]) == "fused"
    assert verdict(start(), x=X[:8]) is None
    assert verdict(start(), Op("Softmax", axis=0)) is None
    assert verdict(start(a=plugin())) is None
