"""From output to reports. Each log is also read by drivers that hand over to each other all the way through."""

import io

import pytest

from tests.studies.workers.reading import curve, read_log, spec_for


def read(text, metric, **settings):
    spec, log = spec_for(metric, **settings), text.encode()
    reports, notices = read_log(spec, log)
    assert read_log(spec, log, cuts=range(0, len(log), 7)) == (reports, notices)
    return curve(reports, metric), notices


@pytest.mark.parametrize(
    ("metric", "line"),
    [
        ("val loss", "epoch 1/5 val loss: 0.25, train loss: 0.1"),
        ("val loss", "step 250: train loss 1.5, val  loss 0.25"),
        ("val loss", "{'val loss': 0.25, 'interval loss': 3}"),
        ("valid's auc", "[1]\tvalid's auc: 0.25\ttrain's auc: 0.9"),
        ("Validation Accuracy", "\x1b[1mValidation Accuracy\x1b[0m = 0.25%"),
        ("Top-1 acc (%)", "Top-1 acc (%): tensor(0.25)  Top-5 acc (%): 9"),
        ("Val: loss", "Val: loss=0.25 Train: loss=0.1"),
        ("5-fold error", "15-fold error: 1 | 5-fold error: 0.25"),
        ("validation_0-logloss", "[0]\ttrain-logloss:0.5\tvalidation_0-logloss:0.25"),
        ("val_loss", f"Epoch 3/3 ━━━ 10/10 657.81it/s v_num: 0.000 val_loss:  \n{' ' * 40}0.25 train_loss: 0.4"),
    ],
)
def test_a_name_is_whatever_is_printed_before_the_number(metric, line):
    assert read(line, metric) == ([(1, 0.25)], [])


def test_of_two_values_that_fit_a_name_the_later_counts_and_both_are_named():
    points, (notice,) = read("val loss: 0.4, train loss: 0.3\n" * 2, "loss")
    assert points == [(1, 0.3), (2, 0.3)]
    assert "'train loss' (0.3) was taken, and not 'val loss' (0.4)" in notice


def test_a_name_that_fits_different_lines_is_pointed_out():
    assert "both 'val loss' and 'test loss'" in read("val loss: 0.4\ntest loss: 7\n", "loss")[1][0]


def test_a_full_name_is_not_taken_for_a_longer_one():
    assert read("val loss: 4, best val loss: 3\nbest val loss: 2\nval loss: 5", "val loss")[0] == [(1, 4), (2, 5)]


def test_one_word_before_a_number_counts_only_if_it_never_has_a_separator():
    assert read("using loss 3\nloss=0.5\nloss 4", "loss") == ([(1, 0.5)], [])
    points, (notice,) = read("epoch 2 loss 0.5\nepoch 4 loss 0.25", "loss", step="epoch")
    assert points == [(2, 0.5), (4, 0.25)]
    assert "read only once a trial has ended" in notice


def lightning(values, *, validation_bar=True, every=1):
    """Real bars, moved as Lightning moves them: the last value stays up through the next epoch."""
    tqdm, out = pytest.importorskip("tqdm").tqdm, io.StringIO()
    with tqdm(total=3, file=out, mininterval=0) as bar:
        for epoch in range(len(values) * every):
            bar.reset()
            bar.set_description(f"Epoch {epoch}")
            for _ in range(3):
                bar.update()
            if (epoch + 1) % every == 0:
                if validation_bar:
                    list(tqdm(range(2), "Validation", file=out, mininterval=0, leave=False))
                bar.set_postfix(val_loss=values[epoch // every])
                bar.refresh()
    return out.getvalue()


@pytest.mark.parametrize("validation_bar", [True, False])
@pytest.mark.parametrize("values", [[4, 3, 2, 1], [4, 3, 3, 3, 2, 2]])
def test_a_bar_gives_one_report_an_epoch_also_on_a_plateau(values, validation_bar):
    log = lightning(values, validation_bar=validation_bar)
    assert read(log, "val_loss", step="epoch") == (list(enumerate(values)), [])
    assert read(log, "val_loss") == (list(enumerate(values, 1)), [])


def test_a_bar_that_counts_epochs_gives_one_report_for_each():
    out, values = io.StringIO(), [4, 3, 3, 3, 2, 2]
    for value in (bar := pytest.importorskip("tqdm").tqdm(values, "Epochs", file=out, mininterval=0)):
        bar.set_postfix(loss=value)
    assert read(out.getvalue(), "loss")[0] == list(enumerate(values, 1))


def test_an_epoch_without_validation_is_no_plateau():
    assert read(lightning([4, 4, 3], every=3), "val_loss", step="epoch")[0] == [(2, 4), (5, 4), (8, 3)]


@pytest.mark.parametrize(
    "epoch",
    [
        "loss=1\n",
        "loss=1\r\n",
        "[12:30:45] loss=1\n",
        "\r 50%|#| 1/2 [00:00<00:00]\r       \rloss=1\n",
        "\rbatch 1/2 loss=1\rbatch 2/2 loss=1\n",
        "batch 1/2 loss=1\rbatch 2/2 loss=1\r\n",
        "\r  0%| | 0/2 [00:00<?]\r100%|#| 2/2 [00:00<00:00, loss=1]\r100%|#| 2/2 [00:01<00:00, loss=1]\n",
        "\r1/2 ━ 0s 3ms/step\b\b\b\r2/2 ━━ 0s 3ms/step - loss: 1\n",
    ],
)
def test_an_equal_value_in_each_epoch_is_a_report_each_time(epoch):
    assert read(epoch * 3, "loss")[0] == [(1, 1), (2, 1), (3, 1)]


def test_a_step_holds_for_the_lines_after_it_and_keeps_its_fraction():
    log = "Epoch 10/30\nloss: 4\n{'loss': '3', 'epoch': '10.25'}\nepoch=20/30 loss=2"
    assert repr(read(log, "loss", step="epoch")) == "([(10, 4.0), (10.25, 3.0), (20, 2.0)], [])"


@pytest.mark.parametrize(
    ("log", "settings", "expected"),
    [
        ("round=1 loss=1", {"step": "epoch"}, "the step 'epoch' was never seen"),
        ("epoch=2 loss=1\nepoch=1 loss=1\nepoch=0 loss=1", {"step": "epoch"}, "went backwards, from 2 to 1"),
        ("loss: 0.4, acc: 1\n" * 2, {"patterns": [r"loss: (?P<loss>\S+)"]}, "matched '0.4,' for 'loss'"),
    ],
)
def test_a_doubt_is_noted_once(log, settings, expected):
    (notice,) = read(log, "loss", **settings)[1]
    assert expected in notice


def test_a_pattern_is_numbered_by_a_printed_step_and_passes_over_redraws():
    log = "Epoch 5/9\n\rerror is 2\rerror is 2\nEpoch 6/9\nerror is 1\n"
    assert read(log, "loss", step="epoch", patterns=[r"error is (?P<loss>\d)"]) == ([(5, 2), (6, 1)], [])


@pytest.mark.parametrize(
    ("pattern", "log"),
    [
        (r"stats {d:(?P<loss>\d+)}", "stats {d:7}\n"),
        (r"loss{s}=(?P<loss>\d)", "loss=1\nloss{s}=7\n"),
        (r"\{e}\\{e}[{]\N{EQUALS SIGN}{2}x{,1}(?P<loss>\d{1,2})", "{e}\\{e}{==7\n"),
    ],
)
def test_a_brace_in_a_pattern_means_what_it_does_to_python(pattern, log):
    assert read(log, "loss", patterns=[pattern]) == ([(1, 7)], [])


def test_a_line_on_which_a_pattern_backtracks_is_skipped_and_named():
    spec = spec_for("loss", patterns=[r"^(a|aa)+= (?P<loss>\S+)"])
    reports, (notice,) = read_log(spec, b"a" * 90 + b"!= 1\naa= 2\n")
    assert curve(reports, "loss") == [(1, 2)]
    assert "took too long on the line 'aaaa" in notice
